#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace shoal::os {

/// Environment variables by name.
using Variables = std::map<std::string, std::string, std::less<>>;

/// A copy of this process's environment.
Variables environment();

/// Empty if `name` is not set.
std::string_view value_of(const Variables& variables, std::string_view name);

/// Sets them in this process's environment. No other thread may be using that.
void set_variables(const Variables& variables);

}  // namespace shoal::os
