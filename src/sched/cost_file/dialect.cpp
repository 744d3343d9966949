// A separator cannot be told by its presence, since the text in other columns may hold any. So the
// file is read in each dialect that it could have, and the readings are compared.
#include "sched/cost_file/dialect.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <tuple>
#include <vector>

#include "sched/cost_file/cells.h"
#include "sched/cost_file/numeral.h"

namespace shoal::sched {
namespace {

// How well a dialect fits. Its table is the longest run of rows with several cells; or, for whole
// lines, that of numbers and the header above them.
class Reading {
 public:
  Reading(std::string_view text, const Dialect& dialect, const CostFormat& format)
      : dialect_(dialect), format_(&format) {
    const std::string wanted = format.column.value_or("");
    wants_name_ = format.column && !is_number(wanted);
    if (!wants_name_) std::from_chars(wanted.data(), wanted.data() + wanted.size(), wanted_number_);
    RowReader reader(text, dialect);
    // An unusual way of quoting counts only if it leaves no flaw.
    const bool is_usual = dialect.quote == '"' && !dialect.has_escapes;
    for (Row row; (is_usual || is_well_formed()) && reader.read(row);) add(row);
  }

  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  [[nodiscard]] bool is_named() const { return is_named_; }
  [[nodiscard]] bool has_numbers() const { return first_numbers_.line != 0; }
  [[nodiscard]] const Row& first_numbers() const { return first_numbers_; }
  [[nodiscard]] std::size_t table_rows() const { return longest_run_; }
  [[nodiscard]] std::size_t other_rows() const { return rows_ - longest_run_; }
  /// Of whole lines.
  [[nodiscard]] const std::string& header() const { return header_; }

  /// As a program would have written it.
  [[nodiscard]] bool is_flawless() const {
    const auto is_full = [&](const Tally& each) {
      return each.numbers > 0 && each.later_numbers + 1 == rows_;
    };
    return is_named_ == wants_name_ && is_well_formed() && std::ranges::any_of(columns_, is_full);
  }

  /// The greater, the better.
  [[nodiscard]] auto rank() const {
    const auto is_pure = [](const Tally& each) { return each.numbers > 0 && each.words == 0; };
    return std::tuple(is_named_, has_numbers(), quotes_ == Quotes::regular && dialect_.quote,
                      -static_cast<std::ptrdiff_t>(other_rows()),
                      std::ranges::any_of(columns_, is_pure));
  }

 private:
  struct Tally {
    std::size_t numbers = 0;
    std::size_t later_numbers = 0;  ///< Below the first row.
    std::size_t words = 0;          ///< From the first row with a number on.
  };

  [[nodiscard]] bool is_well_formed() const {
    return is_even_ && quotes_ < Quotes::followed_by_text;
  }

  void add(const Row& row) {
    const bool is_whole = dialect_.separator == whole_lines;
    const bool may_be_in_table = is_whole || row.width > 1;
    const auto is_wanted = [&](const std::string& cell) {
      return are_alike(cell, trimmed(format_->column.value_or("")));
    };
    if (wants_name_ && !is_named_ && may_be_in_table)
      is_named_ = std::ranges::any_of(row.cells, is_wanted);
    if (row.is_comment) return;
    if (++rows_ == 1) width_ = row.width;
    is_even_ = is_even_ && row.width == width_;
    quotes_ = std::max(quotes_, row.quotes);
    const bool holds_number = may_be_in_table && tally(row);
    if (is_whole && !has_numbers()) {
      header_ = is_name(row.cells[0]) ? row.cells[0] : "";
      run_ = header_.empty() ? 0 : 1;
    } else {
      const bool is_in_table = is_whole ? holds_number : may_be_in_table;
      run_ = is_in_table ? run_ + 1 : 0;
    }
    longest_run_ = std::max(longest_run_, run_);
  }

  // Returns whether it holds a number where the costs may be.
  bool tally(const Row& row) {
    columns_.resize(std::max(columns_.size(), row.cells.size()));
    bool holds_number = false;
    for (std::size_t at = 0; at < row.cells.size(); ++at) {
      if (wanted_number_ != 0 && at + 1 != wanted_number_) continue;
      const std::string& cell = row.cells[at];
      if (is_cost(cell)) {
        ++columns_[at].numbers;
        if (rows_ > 1) ++columns_[at].later_numbers;
        holds_number = true;
      } else if (has_numbers() && is_name(cell) &&
                 cell.find_first_of("0123456789") == std::string::npos) {
        ++columns_[at].words;
      }
    }
    if (holds_number && !has_numbers()) first_numbers_ = row;
    return holds_number;
  }

  [[nodiscard]] bool is_cost(std::string_view cell) const {
    if (dialect_.separator != whole_lines || !format_->decimal) return is_number(cell);
    return parse_numeral(cell, format_->decimal->front()).has_value();
  }

  Dialect dialect_;
  const CostFormat* format_;
  bool wants_name_ = false;
  std::size_t wanted_number_ = 0;
  bool is_named_ = false;
  bool is_even_ = true;
  Quotes quotes_ = Quotes::regular;
  std::size_t rows_ = 0;
  std::size_t width_ = 0;
  std::size_t run_ = 0;
  std::size_t longest_run_ = 0;
  std::vector<Tally> columns_;
  Row first_numbers_;
  std::string header_;
};

bool holds(std::string_view text, char wanted) { return text.find(wanted) != std::string::npos; }

// Tries the ways in which Python's csv.writer can quote. An escaped quote that is taken for a real
// one may leave no flaw, but it joins rows.
Reading read_with(char separator, std::string_view text, const CostFormat& format) {
  Reading best(text, {separator}, format);
  for (const Dialect& dialect : std::array<Dialect, 4>{{{separator, '"', true},
                                                        {separator, '\'', false},
                                                        {separator, '\'', true},
                                                        {separator, std::nullopt, false}}}) {
    if (best.is_flawless() && (!dialect.has_escapes || dialect.quote != best.dialect().quote))
      continue;
    if (dialect.has_escapes && !holds(text, '\\')) continue;
    if (dialect.quote != '"' && !holds(text, dialect.quote.value_or('"'))) continue;
    Reading other(text, dialect, format);
    if (other.is_flawless() && (!best.is_flawless() || other.table_rows() > best.table_rows()))
      best = std::move(other);
  }
  return best;
}

// Of equals, the earlier separator wins if it is a tab or if the later one would split its
// decimals. But in "SELECT 1;,5" the comma is no decimal mark.
bool is_better(const Reading& later, const Reading& earlier) {
  if (later.rank() != earlier.rank()) return later.rank() > earlier.rank();
  const char one = earlier.dialect().separator;
  const char other = later.dialect().separator;
  if (!later.is_flawless() || one == '\t') return false;
  for (const std::string& cell : earlier.first_numbers().cells) {
    if (holds(cell, other) && is_number(cell)) return cell.starts_with(other);
  }
  if (!earlier.is_flawless()) return true;
  refuse(
      earlier.first_numbers().line,
      fmt::format(R"(both "{}" and "{}" may separate its columns. Give --separator.)", one, other));
}

std::optional<Reading> best_table(std::string_view text, const CostFormat& format) {
  std::optional<Reading> best;
  for (const char separator : {'\t', ';', ',', '|', ' ', ':'}) {
    // The last two also come before a unit or in a time of day, so they need a header's word.
    const bool needs_name = separator == ' ' || separator == ':';
    if (needs_name && (!format.column || (best && best->is_named()))) break;
    if (!holds(text, separator)) continue;
    Reading reading = read_with(separator, text, format);
    if (reading.table_rows() == 0 || (needs_name && !reading.is_named())) continue;
    if (!best || is_better(reading, *best)) best = std::move(reading);
  }
  return best;
}

bool is_table(const Reading& table, const Reading& lines, const CostFormat& format) {
  const char separator = table.dialect().separator;
  // A row of the table must not pass for the title of the lone numbers below it.
  if (holds(lines.header(), separator) && table.has_numbers() && table.table_rows() > 1 &&
      !lines.is_named())
    return true;
  if (table.rank() != lines.rank()) return table.rank() > lines.rank();
  if (separator != ',' || table.first_numbers().cells.size() < 2) return true;
  if (format.decimal == ",") return false;
  if (format.column) return true;
  if (format.decimal || lines.other_rows() > 0) return false;
  refuse(lines.first_numbers().line,
         fmt::format("{} may be one number or two columns. For columns give --separator , and "
                     "--column. For one number give its decimal mark, as in --decimal ,",
                     shown(lines.first_numbers().cells[0])));
}

}  // namespace

Dialect find_dialect(std::string_view text, const CostFormat& format,
                     std::optional<char> separator) {
  if (separator) return read_with(*separator, text, format).dialect();
  const std::optional<Reading> table = best_table(text, format);
  const Reading lines = read_with(whole_lines, text, format);
  return table && is_table(*table, lines, format) ? table->dialect() : lines.dialect();
}

}  // namespace shoal::sched
