#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shoal::os {

enum class Resource : std::uint8_t { open_files, processes, address_space, file_size };

/// Without a value, there is no limit.
struct Limit {
  std::optional<std::uint64_t> soft;
  std::optional<std::uint64_t> hard;
};

Limit limit_on(Resource resource);

/// For messages, such as "`ulimit -n` is 1024".
std::string describe_limit(Resource resource);

/// Sets the soft limit on open files, as far as the hard one allows.
void set_open_files(std::uint64_t count);

/// Like set_open_files(), but never lowers it.
void raise_open_files(std::uint64_t count);

}  // namespace shoal::os
