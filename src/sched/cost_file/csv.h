#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Splits the text of a CSV or TSV file.
namespace shoal::sched {

/// The separator that leaves lines whole.
inline constexpr char whole_lines = '\n';
inline constexpr std::size_t most_columns = 65'536;

struct Dialect {
  char separator = whole_lines;
  std::optional<char> quote = '"';
  bool has_escapes = false;  ///< Whether a backslash makes the next character plain text.
};

/// From the least odd to the most.
enum class Quotes : std::uint8_t { regular, inside_a_cell, followed_by_text, never_closed };

struct Row {
  std::size_t line = 0;  ///< From 1.
  /// Without quotes or the space around them, and at most most_columns. The last one is not empty,
  /// unless the line is `""`, which is how a table of one column writes a missing value.
  std::vector<std::string> cells;
  std::size_t width = 0;    ///< With the cells that are left out of those.
  bool is_comment = false;  ///< It starts with "# ", and ends with its line whatever its quotes.
  Quotes quotes = Quotes::regular;
};

class RowReader {
 public:
  RowReader(std::string_view text, const Dialect& dialect) : rest_(text), dialect_(dialect) {}

  /// Reads the next row that is not blank. Returns false at the end.
  bool read(Row& row);

 private:
  void read_cells(Row& row);
  std::string read_cell(Quotes& quotes);
  bool read_quoted(std::string& cell, char quote);
  bool skip(char wanted);
  void take_into(std::string& cell);

  std::string_view rest_;
  Dialect dialect_;
  std::size_t line_ = 1;
};

}  // namespace shoal::sched
