#include "sched/cost_file/cells.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "sched/cost_file/numeral.h"

namespace shoal::sched {

void refuse(std::size_t line, std::string_view why) {
  throw std::invalid_argument(fmt::format("line {}: {}", line, why));
}

std::string shown(std::string_view cell) {
  std::size_t length = std::min<std::size_t>(cell.size(), 40);
  const auto continues_character = [](unsigned char byte) { return byte >> 6U == 2; };
  while (length < std::min<std::size_t>(cell.size(), 44) && continues_character(cell[length]))
    ++length;
  std::string text(cell.substr(0, length));
  std::ranges::replace_if(text, [](unsigned char each) { return each < ' '; }, '?');
  return fmt::format("\"{}{}\"", text, cell.size() > length ? "..." : "");
}

// The last ones are a no-break space, and a byte-order mark where two files were joined.
std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00a0", "\ufeff"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool are_alike(std::string_view one, std::string_view other) {
  const auto lowered = [](char each) { return each >= 'A' && each <= 'Z' ? each + 32 : each; };
  return std::ranges::equal(one, other, {}, lowered, lowered);
}

bool is_among(std::string_view cell, std::initializer_list<std::string_view> words) {
  const std::string_view front = cell.substr(0, cell.find(':'));
  return std::ranges::any_of(words, [&](std::string_view word) { return are_alike(front, word); });
}

bool is_number(std::string_view cell) {
  return parse_numeral(cell, '.') || parse_numeral(cell, ',');
}

bool is_amount(std::string_view cell) {
  constexpr std::string_view digits = "0123456789";
  const bool is_clock = cell.find_first_of(digits) == 0 &&
                        cell.find(':') != std::string_view::npos &&
                        cell.find_first_of("-/") == std::string_view::npos;
  return is_clock || is_number(cell.substr(0, cell.find_last_of(digits) + 1));
}

bool is_name(std::string_view cell) {
  if (is_among(cell, {"", "na", "n/a", "nan", "inf", "infinity", "null", "none", "error", "failed",
                      "missing", "timeout"}))
    return false;
  const bool is_wide_digit = cell >= "\uff10" && cell < "\uff1a";
  const auto starts_it = [&](std::string_view word) {
    return are_alike(cell.substr(0, word.size()), word);
  };
  return std::string_view("0123456789+-.,#<>~").find(cell[0]) == std::string_view::npos &&
         !is_wide_digit &&
         std::ranges::none_of(std::array{"\u2212", "\u2248", "about ", "approx. ", "ca. "},
                              starts_it);
}

}  // namespace shoal::sched
