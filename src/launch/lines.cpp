#include "launch/lines.h"

#include <utility>

namespace shoal::launch {

std::string LineBuffer::add(std::string_view bytes) {
  constexpr std::size_t longest_line = std::size_t{16} << 20U;
  const std::size_t complete = bytes.rfind('\n') + 1;
  std::string lines;
  if (complete > 0) lines = flush().append(bytes.substr(0, complete));
  bytes.remove_prefix(complete);
  if (const std::size_t at = bytes.find_last_of("\r\b"); at != std::string_view::npos)
    redrawn_at_ = unfinished_.size() + at;
  unfinished_.append(bytes);
  return unfinished_.size() > longest_line ? lines + flush() : lines;
}

std::string LineBuffer::flush() {
  redrawn_at_.reset();
  return std::exchange(unfinished_, {});
}

std::string LineBuffer::flush_overdrawn() {
  if (!redrawn_at_) return "";
  std::string drawn = unfinished_.substr(0, std::exchange(*redrawn_at_, 0));
  unfinished_.erase(0, drawn.size());
  return drawn;
}

std::string LineMerger::merge(std::size_t author, std::string_view prefix, std::string_view text) {
  if (text.empty()) return "";
  std::string merged = mid_line_.value_or(author) != author ? "\n" : "";
  bool at_start = mid_line_ != author;
  mid_line_ = text.ends_with('\n') ? std::nullopt : std::optional(author);
  if (prefix.empty()) return merged.append(text);
  for (const char each : text) {
    if (at_start || (has_returned_ && each != '\r' && each != '\n')) merged += prefix;
    merged += each;
    at_start = each == '\n';
    has_returned_ = each == '\r';
  }
  return merged;
}

}  // namespace shoal::launch
