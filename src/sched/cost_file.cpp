#include "sched/cost_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>
#include <stdexcept>

#include "sched/numeral.h"
#include "sched/table.h"

namespace shoal::sched {
namespace {

constexpr char whole_lines = '\n';
constexpr std::string_view digits = "0123456789";

[[noreturn]] void refuse(std::size_t line, std::string_view why) {
  throw std::invalid_argument(fmt::format("line {}: {}", line, why));
}

// For a message: short, and without control characters.
std::string shown(std::string_view cell) {
  constexpr std::size_t longest = 40;
  std::string text(cell.substr(0, longest));
  std::ranges::replace_if(text, [](unsigned char each) { return each < ' '; }, '?');
  return fmt::format("\"{}{}\"", text, cell.size() > longest ? "..." : "");
}

std::string lowered(std::string text) {
  for (char& each : text) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return text;
}

bool is_number(std::string_view cell) {
  return parse_numeral(cell, '.') || parse_numeral(cell, ',');
}

// Also with a unit or as a clock shows it, so that another column is not taken in its place.
bool is_amount(std::string_view cell) {
  const bool is_clock = cell.find_first_of(digits) == 0 &&
                        cell.find(':') != std::string_view::npos &&
                        cell.find_first_of("-/") == std::string_view::npos;
  return is_clock || is_number(cell.substr(0, cell.find_last_of(digits) + 1));
}

bool is_among(const std::string& cell, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, lowered(cell.substr(0, cell.find(':')))) > 0;
}

// Rather than a bad value, which must not vanish as a header.
bool is_name(const std::string& cell) {
  if (is_among(cell, {"", "na", "n/a", "nan", "inf", "infinity", "null", "none"})) return false;
  return std::string_view("0123456789+-.,#<>~").find(cell[0]) == std::string_view::npos &&
         !cell.starts_with("\u2212");
}

// Lines such as "0,5" hold one number or two. Two are likely if the first ones count the lines.
class CommaLines {
 public:
  void add(const Row& row) {
    const std::string& line = row.cells[0];
    const std::size_t comma = line.find(',');
    if (++rows_ == 1 && is_name(line)) {
      has_header_ = true;
      has_columns_ = comma != std::string::npos;
      return;
    }
    if (comma == std::string::npos) {
      is_counting_ = false;
      if (!has_header_ && is_number(line)) ++lone_numbers_;
      return;
    }
    if (!is_number(line)) ++split_lines_;
    const double front = parse_numeral(line.substr(0, comma), '.').value_or(-1);
    if (++pairs_ == 1) first_ = row;
    is_counting_ = is_counting_ && (pairs_ == 1 ? front == 0 || front == 1 : front == last_ + 1);
    last_ = front;
  }

  [[nodiscard]] char separator(const CostFormat& format, bool is_comment_split) const {
    if (has_columns_ || (split_lines_ > lone_numbers_ && 2 * split_lines_ >= pairs_)) return ',';
    if (has_header_ || lone_numbers_ > 0 || format.decimal == ",") return whole_lines;
    if (format.column) return ',';
    if (is_comment_split || (is_counting_ && pairs_ >= 3)) {
      refuse(first_.line, fmt::format("{} may be a decimal, or an item's number and its cost. Give "
                                      "the decimal mark, or the column.",
                                      shown(first_.cells[0])));
    }
    return whole_lines;
  }

 private:
  std::size_t rows_ = 0;
  std::size_t pairs_ = 0;
  std::size_t split_lines_ = 0;
  std::size_t lone_numbers_ = 0;
  bool has_header_ = false;
  bool has_columns_ = false;
  bool is_counting_ = true;
  double last_ = 0;
  Row first_;
};

struct Shape {
  char separator = whole_lines;
  std::size_t rows = 0;
  std::size_t wide_rows = 0;  ///< With several cells.
  std::size_t width = 1;      ///< Of the first such row.
};

Shape shape_of(std::string_view text, char separator) {
  Shape shape{.separator = separator};
  for_each_row(text, separator, [&](const Row& row) {
    ++shape.rows;
    if (row.cells.size() > 1 && ++shape.wide_rows == 1) shape.width = row.cells.size();
  });
  if (2 * shape.wide_rows < shape.rows) shape.width = 1;
  return shape;
}

Shape find_shape(std::string_view text, const CostFormat& format) {
  for (const char separator : {'\t', ';'}) {
    if (text.find(separator) == std::string_view::npos) continue;
    const Shape shape = shape_of(text, separator);
    if (shape.width > 1 || (separator == ';' && shape.wide_rows == 0)) return shape;
  }
  CommaLines lines;
  for_each_row(text, whole_lines, [&](const Row& row) { lines.add(row); });
  const Shape by_commas = shape_of(text, ',');
  const bool only_ends_lines = by_commas.wide_rows == 0;
  // NumPy writes a header as a comment.
  const bool is_comment_split =
      text.starts_with("# ") && text.find(',') < text.find_first_of("\r\n");
  return only_ends_lines || lines.separator(format, is_comment_split) == ',' ? by_commas : Shape{};
}

class Column {
 public:
  Column(std::string_view text, const CostFormat& format)
      : text_(text), shape_(find_shape(text, format)) {
    std::set<std::size_t> numeric;
    std::size_t title_line = 0;
    for_each_row(text_, shape_.separator, [&](const Row& row) {
      // A title stands alone above a table.
      const bool is_title = shape_.width > 1 && row.cells.size() == 1 && !is_number(row.cells[0]);
      if (first_.line == 0 && is_title) {
        title_line = row.line;
        return;
      }
      if (first_.line == 0) first_ = row;
      last_line_ = row.line;
      for (std::size_t at = 0; at < std::min(row.cells.size(), first_.cells.size()); ++at) {
        if (!numeric.contains(at) && is_amount(row.cells[at])) numeric.insert(at);
      }
    });
    if (first_.line == 0) throw std::invalid_argument("it holds no costs.");
    index_ = format.column ? find(*format.column) : only_one_of(numeric);
    has_header_ = has_header_ || is_header();
    if (title_line != 0 && !has_header_) refuse(title_line, "the cost is missing.");
    if (!format.column && is_among(cell_of(first_), {"id", "index", "item", "no", "nr"})) {
      refuse(first_.line, "only " + shown(cell_of(first_)) + " holds numbers. Give the column.");
    }
    if (has_header_ && last_line_ == first_.line) {
      refuse(first_.line, shown(cell_of(first_)) + " is not a number, and no costs follow it.");
    }
  }

  [[nodiscard]] char separator() const { return shape_.separator; }

  [[nodiscard]] std::string describe() const {
    if (has_header_) return "column " + shown(cell_of(first_));
    return shape_.width > 1 ? fmt::format("column {}", index_ + 1) : "one per line";
  }

  void for_each(const std::function<void(std::size_t line, const std::string& cell)>& visit) const {
    for_each_row(text_, shape_.separator, [&](const Row& row) {
      if (row.line < first_.line + (has_header_ ? 1 : 0)) return;
      check(row);
      visit(row.line, row.cells[index_]);
    });
  }

 private:
  [[nodiscard]] std::string cell_of(const Row& row) const {
    return index_ < row.cells.size() ? row.cells[index_] : "";
  }

  // pandas heads the index with nothing, and unnamed columns with their numbers.
  [[nodiscard]] bool is_header() const {
    return is_name(cell_of(first_)) ||
           (first_.cells.size() > 1 && first_.cells[0].empty() && first_.cells[1] == "0");
  }

  [[nodiscard]] std::size_t find(const std::string& wanted) {
    const auto is_it = [&](const std::string& cell) { return lowered(cell) == lowered(wanted); };
    const auto named = is_number(wanted) ? 0 : std::ranges::count_if(first_.cells, is_it);
    if (named > 1) refuse(first_.line, shown(wanted) + " heads several columns. Give its number.");
    if (named == 1) {
      has_header_ = true;
      return static_cast<std::size_t>(std::ranges::find_if(first_.cells, is_it) -
                                      first_.cells.begin());
    }
    std::size_t number = 0;
    const char* end = wanted.data() + wanted.size();
    const bool is_whole = std::from_chars(wanted.data(), end, number).ptr == end;
    if (is_whole && number >= 1 && number <= first_.cells.size()) return number - 1;
    std::vector<std::string> cells;
    for (const std::string& cell : first_.cells) cells.push_back(shown(cell));
    refuse(first_.line, fmt::format("there is no column {}. Columns count from 1, and begin {}.",
                                    shown(wanted), fmt::join(cells, ", ")));
  }

  [[nodiscard]] std::size_t only_one_of(const std::set<std::size_t>& numeric) const {
    if (shape_.width == 1) return 0;
    if (numeric.size() == 1) return *numeric.begin();
    if (numeric.empty()) refuse(first_.line, "no column holds numbers.");
    std::vector<std::string> columns;
    for (const std::size_t at : numeric) {
      columns.push_back(fmt::format("{} ({})", at + 1, shown(first_.cells[at])));
    }
    refuse(first_.line, fmt::format("several columns hold numbers: {}. Give the column.",
                                    fmt::join(columns, ", ")));
  }

  void check(const Row& row) const {
    if (row.cells.size() > first_.cells.size() && (has_header_ || shape_.separator == ',')) {
      refuse(row.line, fmt::format("it has {} columns, but line {} has {}.", row.cells.size(),
                                   first_.line, first_.cells.size()));
    }
    if (cell_of(row).empty()) refuse(row.line, "the cost is missing.");
    if (row.line == last_line_ &&
        is_among(row.cells[0], {"total", "grand total", "sum", "mean", "average"})) {
      refuse(row.line, "this looks like a summary, not an item. Remove the line.");
    }
  }

  std::string_view text_;
  Shape shape_;
  Row first_;
  std::size_t last_line_ = 0;
  std::size_t index_ = 0;
  bool has_header_ = false;
};

// The first number that only one mark can explain decides. "1.234" alone is a decimal, except
// between semicolons, which go with decimal commas.
char find_decimal(const Column& column) {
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

CostFile parse(std::string_view text, const CostFormat& format) {
  if (text.find('\0') != std::string_view::npos) {
    throw std::invalid_argument("it is not a text file. Save it as CSV.");
  }
  const Column column(text, format);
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
  return file;
}

}  // namespace

CostFile parse_costs(std::string_view name, std::string_view text, const CostFormat& format) {
  if (format.decimal && format.decimal != "." && format.decimal != ",") {
    throw std::invalid_argument(
        fmt::format(R"(the decimal mark must be "." or ",", not {}.)", shown(*format.decimal)));
  }
  // Excel's hint at the separator is not needed, but its line still counts.
  if (text.starts_with("sep=")) text.remove_prefix(std::min<std::size_t>(text.size(), 5));
  try {
    return parse(text, format);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}", name, error.what()));
  }
}

}  // namespace shoal::sched
