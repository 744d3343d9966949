#include "os/limits.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "os/text.h"

namespace shoal::os {

Limit limit_on(Resource resource) {
  constexpr std::array codes{RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_AS, RLIMIT_FSIZE};
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(codes.at(static_cast<std::size_t>(resource)), &limit);
  const auto finite = [](rlim_t value) {
    return value == RLIM_INFINITY ? std::nullopt : std::optional<std::uint64_t>(value);
  };
  return {finite(limit.rlim_cur), finite(limit.rlim_max)};
}

std::string describe_limit(Resource resource) {
  const char flag = std::string_view("nuvf").at(static_cast<std::size_t>(resource));
  const auto soft = limit_on(resource).soft;
  if (!soft) return fmt::format("`ulimit -{}` is unlimited", flag);
  const bool is_size = resource == Resource::address_space || resource == Resource::file_size;
  return fmt::format("`ulimit -{}` is {}", flag,
                     is_size ? format_bytes(static_cast<double>(*soft)) : std::to_string(*soft));
}

void set_open_files(std::uint64_t count) {
  const rlim_t hard = limit_on(Resource::open_files).hard.value_or(RLIM_INFINITY);
  const rlimit limit{std::min<rlim_t>(count, hard), hard};
  setrlimit(RLIMIT_NOFILE, &limit);
}

void raise_open_files(std::uint64_t count) {
  if (count > limit_on(Resource::open_files).soft.value_or(count)) set_open_files(count);
}

}  // namespace shoal::os
