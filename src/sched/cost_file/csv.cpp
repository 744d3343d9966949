#include "sched/cost_file/csv.h"

#include <algorithm>

#include "sched/cost_file/cells.h"

namespace shoal::sched {

bool RowReader::read(Row& row) {
  do {
    if (rest_.empty()) return false;
    row.line = line_;
    row.is_comment = rest_.starts_with("# ") && dialect_.separator != ' ';
    if (row.is_comment) {
      const std::string_view comment = rest_.substr(0, rest_.find_first_of("\r\n"));
      RowReader(comment, dialect_).read_cells(row);
      rest_.remove_prefix(comment.size());
    } else {
      read_cells(row);
    }
    skip('\r');
    skip('\n');
    ++line_;
  } while (row.cells.empty());
  return true;
}

void RowReader::read_cells(Row& row) {
  const bool is_quoted = dialect_.quote && rest_.starts_with(*dialect_.quote);
  row.cells.clear();
  row.width = 0;
  row.quotes = Quotes::regular;
  do {
    std::string cell = read_cell(row.quotes);
    if (++row.width <= most_columns) row.cells.push_back(std::move(cell));
  } while (dialect_.separator != whole_lines && skip(dialect_.separator));
  if (is_quoted && row.width == 1) return;
  while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
}

std::string RowReader::read_cell(Quotes& quotes) {
  while (dialect_.separator != ' ' && skip(' ')) {
  }
  std::string cell;
  const bool is_quoted = dialect_.quote && skip(*dialect_.quote);
  if (is_quoted && !read_quoted(cell, *dialect_.quote)) quotes = Quotes::never_closed;
  while (!rest_.empty() && rest_[0] != dialect_.separator && rest_[0] != '\n' && rest_[0] != '\r') {
    if (is_quoted && rest_[0] != ' ') quotes = std::max(quotes, Quotes::followed_by_text);
    if (rest_[0] == dialect_.quote) quotes = std::max(quotes, Quotes::inside_a_cell);
    take_into(cell);
  }
  const std::string_view kept = trimmed(cell);
  return kept.size() == cell.size() ? cell : std::string(kept);
}

// Returns false if the text ends first.
bool RowReader::read_quoted(std::string& cell, char quote) {
  while (!rest_.empty()) {
    if (skip(quote) && !rest_.starts_with(quote)) return true;
    take_into(cell);
  }
  return false;
}

bool RowReader::skip(char wanted) {
  const bool is_there = rest_.starts_with(wanted);
  if (is_there) rest_.remove_prefix(1);
  return is_there;
}

// One character, with its escape.
void RowReader::take_into(std::string& cell) {
  if (dialect_.has_escapes && rest_.size() > 1) skip('\\');
  if (rest_[0] == '\n') ++line_;
  cell += rest_[0];
  rest_.remove_prefix(1);
}

}  // namespace shoal::sched
