#include "sched/cost_file/cost_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <stdexcept>

#include "sched/cost_file/cells.h"
#include "sched/cost_file/cost_column.h"
#include "sched/cost_file/dialect.h"
#include "sched/cost_file/numeral.h"

namespace shoal::sched {
namespace {

// The first number that only one mark can explain decides. "1.234" alone is a decimal, except
// between semicolons, which go with decimal commas.
char find_decimal(const CostColumn& column) {
  std::optional<char> shown_by_a_number;
  std::optional<std::pair<std::size_t, std::string>> doubt;
  column.for_each([&](std::size_t line, const std::string& cell) {
    if (shown_by_a_number) return;
    const auto with_point = parse_numeral(cell, '.');
    const auto with_comma = parse_numeral(cell, ',');
    if (with_point == with_comma) return;
    if (!with_point || !with_comma) {
      shown_by_a_number = with_point ? '.' : ',';
    } else if (!doubt && (cell.find(',') != std::string::npos || column.separator() == ';')) {
      doubt = {line, cell};
    }
  });
  if (shown_by_a_number || !doubt) return shown_by_a_number.value_or('.');
  refuse(doubt->first, fmt::format("the mark in {} may set off decimals or thousands. Give the "
                                   "decimal mark.",
                                   shown(doubt->second)));
}

// An item may have such a name too, so the row's cost has to fit. A total may be of wall time.
void refuse_summary(const Row& last, const Costs& costs) {
  const std::uint64_t others = costs.count() - 1;
  if (others == 0) return;
  const double cost = costs.sum(others, others + 1);
  const double sum = costs.sum(0, others);
  const auto is_near = [&](double figure) {
    return std::abs(cost - figure) <= 0.05 * figure || cost == std::round(figure);
  };
  const std::string& name = last.cells[0];
  if ((is_among(name, {"total", "grand total"}) && cost >= costs.slowest(1)[0].cost) ||
      (is_among(name, {"sum"}) && is_near(sum)) ||
      (is_among(name, {"mean", "average"}) && is_near(sum / static_cast<double>(others)))) {
    refuse(last.line, "this looks like a summary, not an item. Remove the line.");
  }
}

CostFile parse(std::string_view text, const CostFormat& format, std::optional<char> separator) {
  const CostColumn column(text, find_dialect(text, format, separator), format.column);
  const char decimal = format.decimal ? format.decimal->front() : find_decimal(column);
  CostFile file{{}, column.describe() + (decimal == ',' ? ", with decimal commas" : "")};
  column.for_each([&](std::size_t line, const std::string& cell) {
    const auto cost = parse_numeral(cell, decimal);
    if (!cost && is_number(cell)) {
      refuse(line, fmt::format("{} does not fit the decimal mark \"{}\".", shown(cell), decimal));
    }
    if (!cost) refuse(line, shown(cell) + " is not a number of seconds.");
    if (*cost < 0) refuse(line, fmt::format("the cost {} is negative.", shown(cell)));
    file.costs.append(1, *cost);
  });
  if (!std::isfinite(file.costs.total())) throw std::invalid_argument("its sum is too large.");
  refuse_summary(column.last_row(), file.costs);
  return file;
}

char separator_from(std::string_view given) {
  if (given == "\\t" || given == "\t") return '\t';
  const auto first = static_cast<unsigned char>(given.empty() ? '\0' : given[0]);
  if (given.size() == 1 && first >= ' ' && first < 127 && std::isalnum(first) == 0 && first != '"')
    return given[0];
  throw std::invalid_argument(fmt::format(
      R"(the separator must be one character, such as "," or "\t", not {}.)", shown(given)));
}

// Takes Excel's first line "sep=;" off `text`, except for its end, so that it still counts.
std::optional<char> take_hint(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  if (line.size() < 5 || !line.starts_with("sep=") ||
      line.find_first_not_of(line[4], 4) != std::string_view::npos)
    return std::nullopt;
  text.remove_prefix(line.size());
  return line[4];
}

}  // namespace

CostFile parse_costs(std::string_view name, std::string_view text, const CostFormat& format) {
  if (format.decimal && format.decimal != "." && format.decimal != ",") {
    throw std::invalid_argument(
        fmt::format(R"(the decimal mark must be "." or ",", not {}.)", shown(*format.decimal)));
  }
  std::optional<char> separator = take_hint(text);
  if (format.separator) separator = separator_from(*format.separator);
  try {
    return parse(text, format, separator);
  } catch (const std::invalid_argument& error) {
    const bool is_binary = text.find('\0') != std::string_view::npos;
    throw std::invalid_argument(fmt::format(
        "{}: {}{}", name, error.what(),
        is_binary ? " It holds null bytes: if it is not a text file in UTF-8, save it as one."
                  : ""));
  }
}

}  // namespace shoal::sched
