#pragma once

#include <functional>
#include <map>
#include <string>

namespace shoal::os {

/// Environment variables by name.
using Variables = std::map<std::string, std::string, std::less<>>;

/// A copy of this process's environment.
Variables environment();

}  // namespace shoal::os
