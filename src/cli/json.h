#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <optional>

namespace shoal::cli {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline void print_json(const Json& report) {
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace shoal::cli
