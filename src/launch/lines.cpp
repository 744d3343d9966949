#include "launch/lines.h"

#include <utility>

namespace shoal::launch {

std::string LineBuffer::add(std::string_view bytes) {
  constexpr std::size_t longest_line = std::size_t{16} << 20U;
  const std::size_t complete = bytes.rfind('\n') + 1;
  std::string lines;
  if (complete > 0) lines = flush().append(bytes.substr(0, complete));
  unfinished_.append(bytes.substr(complete));
  return unfinished_.size() > longest_line ? lines + flush() : lines;
}

std::string LineBuffer::flush() { return std::exchange(unfinished_, {}); }

std::string LineMerger::merge(std::size_t author, std::string_view prefix, std::string_view text) {
  if (text.empty()) return "";
  std::string merged = mid_line_.value_or(author) != author ? "\n" : "";
  bool at_start = mid_line_ != author;
  while (!text.empty()) {
    const std::size_t end = text.find('\n');
    const std::string_view line = text.substr(0, end == std::string_view::npos ? end : end + 1);
    if (at_start) merged += prefix;
    merged += line;
    at_start = line.ends_with('\n');
    text.remove_prefix(line.size());
  }
  mid_line_ = at_start ? std::nullopt : std::optional(author);
  return merged;
}

}  // namespace shoal::launch
