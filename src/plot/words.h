#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Numbers and tables for people to read.
namespace shoal::plot {

/// Such as "86,460" or "0.1235".
std::string number(double value);
std::string count(std::uint64_t value);
/// Such as "1 item" or "2,000 items".
std::string count_of(std::uint64_t value, std::string_view noun);
/// Such as "81.3%". Only a whole is "100%".
std::string percent(double share);
/// Such as "12.5 ms".
std::string duration(double seconds);
/// Such as "20k" or "0.5".
std::string short_number(double value);

/// In characters.
std::size_t width_of(std::string_view text);

using Cells = std::vector<std::string>;

/// The first column is aligned to the left, and the others to the right.
std::string table(std::span<const Cells> rows);

}  // namespace shoal::plot
