#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::os {

/// The non-empty runs of `text` between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators = " \t\n");

/// `text` as a decimal integer, if that is all that it holds and it fits.
template <class T = std::int64_t>
std::optional<T> parse_integer(std::string_view text) {
  T value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

/// The integer after the word `key`, in text such as "MemFree: 12 kB".
std::optional<std::int64_t> integer_after(std::string_view text, std::string_view key);

/// The same in every process and every build.
std::uint64_t stable_hash(std::string_view text);

/// Such as "512 B" or "1.5 GiB".
std::string format_bytes(double bytes);

}  // namespace shoal::os
