#include "sched/cost_file/cost_column.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <vector>

#include "sched/cost_file/cells.h"

namespace shoal::sched {
namespace {

std::string listed(std::vector<std::string> parts) {
  constexpr std::size_t most = 12;
  if (parts.size() > most) {
    parts.resize(most);
    parts.emplace_back("...");
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

// What follows such a header is a bad value, and not the real header below a title.
bool is_word_for_cost(std::string_view cell) {
  return is_among(cell, {"s", "sec", "secs", "seconds", "time", "duration", "cost"});
}

}  // namespace

CostColumn::CostColumn(std::string_view text, const Dialect& dialect,
                       const std::optional<std::string>& wanted)
    : text_(text), dialect_(dialect) {
  survey();
  if (wanted && !is_number(*wanted)) find_named(trimmed(*wanted));
  if (!has_header_) {
    if (!is_table_) skip_titles_of_column();
    const std::optional<Row> title = is_table_ ? skip_titles_of_table() : std::nullopt;
    index_ = wanted ? numbered(*wanted) : only_numeric_column();
    // Without a header below it, a title with empty cells is the header or an item.
    if (title && title->width > 1 && !starts_with_header()) first_ = *title;
    has_header_ = starts_with_header();
  }
  if (!wanted && is_among(cell_of(first_), {"id", "index", "item", "no", "nr"})) {
    refuse(first_.line, "only " + shown(cell_of(first_)) + " holds numbers. Give the column.");
  }
  if (has_header_ && last_.line <= first_.line) {
    refuse(first_.line, shown(cell_of(first_)) + " is not a number, and no costs follow it.");
  }
}

void CostColumn::survey() {
  RowReader reader(text_, dialect_);
  for (Row row; reader.read(row);) {
    if (row.is_comment) continue;
    if (row.quotes == Quotes::never_closed) refuse(row.line, "a quote is never closed.");
    if (row.width > most_columns)
      refuse(row.line, fmt::format("it has more than the limit of {} columns.", most_columns));
    if (first_.line == 0) first_ = row;
    is_table_ = is_table_ || row.cells.size() > 1;
    std::swap(last_, row);
  }
  if (first_.line == 0) throw std::invalid_argument("it holds no costs.");
}

// Whatever stands above the header is skipped, unless it looks like an item. NumPy writes a header
// as a comment.
void CostColumn::find_named(std::string_view name) {
  const auto is_like = [&](const std::string& cell) { return are_alike(cell, name); };
  RowReader reader(text_, dialect_);
  for (Row row; reader.read(row);) {
    const auto same = std::ranges::count(row.cells, name);
    const auto found = same > 0 ? same : std::ranges::count_if(row.cells, is_like);
    const bool is_narrow = row.width < last_.width;
    if (found == 0 || (is_narrow && (row.is_comment || row.width == 1))) {
      if (!row.is_comment && !is_narrow && std::ranges::any_of(row.cells, is_number)) return;
      continue;
    }
    if (found > 1) refuse(row.line, shown(name) + " heads several columns. Give its number.");
    const auto cell =
        same > 0 ? std::ranges::find(row.cells, name) : std::ranges::find_if(row.cells, is_like);
    index_ = static_cast<std::size_t>(cell - row.cells.begin());
    first_ = row;
    has_header_ = true;
    if (!row.is_comment) return;
  }
}

// The last name above the first number is the header.
void CostColumn::skip_titles_of_column() {
  RowReader reader(text_, dialect_);
  for (Row row; reader.read(row) && !is_number(row.cells[0]);) {
    if (row.is_comment || !is_name(row.cells[0])) continue;
    if (is_word_for_cost(first_.cells[0]) && !is_word_for_cost(row.cells[0])) return;
    first_ = row;
  }
}

// A title stands alone in its row. Returns the last one.
std::optional<Row> CostColumn::skip_titles_of_table() {
  std::optional<Row> title;
  RowReader reader(text_, dialect_);
  for (Row row; reader.read(row);) {
    if (row.is_comment) continue;
    first_ = row;
    if (row.cells.size() > 1 || is_number(row.cells[0])) break;
    title = row;
  }
  return title;
}

std::size_t CostColumn::numbered(const std::string& wanted) const {
  std::size_t number = 0;
  const char* end = wanted.data() + wanted.size();
  const bool is_whole = std::from_chars(wanted.data(), end, number).ptr == end;
  if (is_whole && number >= 1 && number <= first_.width) return number - 1;
  std::vector<std::string> cells;
  for (const std::string& cell : first_.cells) cells.push_back(shown(cell));
  refuse(first_.line,
         fmt::format("there is no column {}. Columns count from 1, and begin {}.{}", shown(wanted),
                     listed(cells), is_table_ ? "" : " If there are more, give the separator."));
}

// Amounts count too, so that another column is not taken in their place.
std::set<std::size_t> CostColumn::numeric_columns() const {
  std::set<std::size_t> numeric;
  RowReader reader(text_, dialect_);
  for (Row row; reader.read(row);) {
    if (row.is_comment || row.line < first_.line) continue;
    for (std::size_t at = 0; at < std::min(row.cells.size(), first_.cells.size()); ++at) {
      if (!numeric.contains(at) && is_amount(row.cells[at])) numeric.insert(at);
    }
  }
  return numeric;
}

std::size_t CostColumn::only_numeric_column() const {
  if (!is_table_) return 0;
  const std::set<std::size_t> numeric = numeric_columns();
  if (numeric.size() == 1) return *numeric.begin();
  if (numeric.empty()) refuse(first_.line, "no column holds numbers.");
  std::vector<std::string> columns;
  for (const std::size_t at : numeric) {
    columns.push_back(fmt::format("{} ({})", at + 1, shown(first_.cells[at])));
  }
  refuse(first_.line,
         fmt::format("several columns hold numbers: {}. Give the column.", listed(columns)));
}

std::string CostColumn::cell_of(const Row& row) const {
  return index_ < row.cells.size() ? row.cells[index_] : "";
}

// pandas heads the index with nothing, and unnamed columns with their numbers.
bool CostColumn::starts_with_header() const {
  return is_name(cell_of(first_)) ||
         (first_.cells.size() > 1 && first_.cells[0].empty() && first_.cells[1] == "0");
}

std::string CostColumn::describe() const {
  if (has_header_) return "column " + shown(cell_of(first_));
  return is_table_ ? fmt::format("column {}", index_ + 1) : "one per line";
}

// A program does not quote a name that starts as a comment does.
void CostColumn::check_comment(const Row& row) const {
  if (row.width == first_.width && is_number(cell_of(row)) && !is_number(last_.cells[0])) {
    refuse(row.line, fmt::format("{} may start a comment or be an item's name. Remove the line, or "
                                 "put the name in quotes.",
                                 shown(row.cells[0])));
  }
}

// A cell too many may be the second half of a decimal. That goes for a number beyond the header's
// last name too, if it follows the cost.
void CostColumn::check_width(const Row& row) const {
  if (!has_header_ && dialect_.separator != ',') return;
  const std::size_t named = first_.cells.size();
  const bool may_be_half =
      index_ + 1 == named && row.cells.size() > named && is_number(row.cells[named]);
  if (row.cells.size() <= first_.width && !may_be_half) return;
  refuse(row.line, fmt::format("it has {} columns, but line {} has {}.", row.cells.size(),
                               first_.line, named));
}

void CostColumn::for_each(
    const std::function<void(std::size_t line, const std::string& cell)>& visit) const {
  RowReader reader(text_, dialect_);
  for (Row row; reader.read(row);) {
    if (has_header_ && row.line <= first_.line) continue;
    if (row.is_comment) check_comment(row);
    if (row.is_comment || row.line < first_.line) continue;
    check_width(row);
    if (index_ >= row.cells.size() || row.cells[index_].empty())
      refuse(row.line, "the cost is missing.");
    visit(row.line, row.cells[index_]);
  }
}

}  // namespace shoal::sched
