#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "os/topology.h"

namespace shoal::cli {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json caches_of(const os::Topology& topology) {
  Json caches = Json::array();
  for (const auto& cache : topology.caches) {
    caches.push_back({{"level", cache.level}, {"bytes", cache.bytes}, {"count", cache.count}});
  }
  return caches;
}

inline void print_json(const Json& report) {
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace shoal::cli
