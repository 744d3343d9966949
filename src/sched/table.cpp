#include "sched/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace shoal::sched {
namespace {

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

class Reader {
 public:
  Reader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  bool read(Row& row) {
    if (rest_.empty()) return false;
    row.line = line_;
    row.cells.clear();
    const bool is_quoted = rest_.starts_with('"');
    if (rest_.starts_with("# ")) {
      take_until('\n');
    } else {
      row.cells.push_back(cell());
      while (separator_ != '\n' && skip(separator_)) row.cells.push_back(cell());
    }
    skip('\r');
    skip('\n');
    ++line_;
    if (is_quoted && row.cells.size() == 1) return true;
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    return true;
  }

 private:
  bool skip(char wanted) {
    const bool is_there = rest_.starts_with(wanted);
    if (is_there) rest_.remove_prefix(1);
    return is_there;
  }

  std::string_view take_until(char end) {
    const auto* stop = std::ranges::find_if(
        rest_, [&](char each) { return each == end || each == '\n' || each == '\r'; });
    const std::string_view taken(rest_.begin(), stop);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string cell() {
    while (skip(' ')) {
    }
    std::string text = skip('"') ? quoted() : "";
    text += take_until(separator_);
    return std::string(trimmed(text));
  }

  std::string quoted() {
    std::string text;
    for (;; text += '"') {
      const std::size_t end = rest_.find('"');
      if (end == std::string_view::npos) {
        throw std::invalid_argument(fmt::format("line {}: a quote is never closed.", line_));
      }
      text += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      if (!skip('"')) break;
    }
    line_ += static_cast<std::size_t>(std::ranges::count(text, '\n'));
    return text;
  }

  std::string_view rest_;
  char separator_;
  std::size_t line_ = 1;
};

}  // namespace

void for_each_row(std::string_view text, char separator,
                  const std::function<void(const Row&)>& visit) {
  Reader reader(text, separator);
  for (Row row; reader.read(row);) {
    if (!row.cells.empty()) visit(row);
  }
}

}  // namespace shoal::sched
