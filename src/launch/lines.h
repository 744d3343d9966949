#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace shoal::launch {

/// Holds one stream's bytes back until their line is complete.
class LineBuffer {
 public:
  /// Returns the lines that `bytes` complete. One that outgrows the buffer goes in pieces.
  std::string add(std::string_view bytes);

  /// Returns the unfinished line.
  std::string flush();

  /// Returns the unfinished line up to where it last went back to draw over itself.
  std::string flush_overdrawn();

  [[nodiscard]] bool empty() const { return unfinished_.empty(); }
  /// Whether the unfinished line has a carriage return or a backspace, as a progress bar has.
  [[nodiscard]] bool is_redrawn() const { return redrawn_at_.has_value(); }

 private:
  std::string unfinished_;
  std::optional<std::size_t> redrawn_at_;  ///< The last such character.
};

/// Merges several streams into one in which no line has two authors.
class LineMerger {
 public:
  /// Returns what to write for `text` from `author`, with `prefix` before each of its lines and
  /// each time that one is drawn again. If another author has left a line unfinished, that is ended
  /// first.
  std::string merge(std::size_t author, std::string_view prefix, std::string_view text);

 private:
  std::optional<std::size_t> mid_line_;
  bool has_returned_ = false;  ///< That line ends in a carriage return.
};

}  // namespace shoal::launch
