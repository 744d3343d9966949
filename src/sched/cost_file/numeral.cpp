#include "sched/cost_file/numeral.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

namespace shoal::sched {
namespace {

std::size_t leading_digits(std::string_view text) {
  return std::min(text.find_first_not_of("0123456789"), text.size());
}

// Takes the digits before the decimal mark off `text`, and appends them to `plain`.
void take_whole_part(std::string_view& text, char decimal, std::string& plain) {
  const std::size_t first = leading_digits(text);
  const bool may_be_grouped = first >= 1 && first <= 3 && text[0] != '0';
  plain += text.substr(0, first);
  text.remove_prefix(first);
  if (!may_be_grouped) return;
  for (const std::string_view mark :
       {decimal == '.' ? "," : ".", "'", "\u00a0", "\u202f", "\u2019"}) {
    if (!text.starts_with(mark)) continue;
    while (text.starts_with(mark) && leading_digits(text.substr(mark.size())) == 3) {
      plain += text.substr(mark.size(), 3);
      text.remove_prefix(mark.size() + 3);
    }
    return;
  }
}

}  // namespace

std::optional<double> parse_numeral(std::string_view text, char decimal) {
  std::string plain = text.starts_with('-') ? "-" : "";
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  if (text.starts_with('-')) return std::nullopt;
  take_whole_part(text, decimal, plain);
  if (decimal != '.' && text.find('.') != std::string_view::npos) return std::nullopt;
  plain += text;
  std::ranges::replace(plain, decimal, '.');
  double value = 0;
  const auto [stop, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  const bool is_whole = error == std::errc() && stop == plain.data() + plain.size();
  return is_whole && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace shoal::sched
