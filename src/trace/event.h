#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace shoal::trace {

enum class Kind : std::uint8_t {
  chunk,       ///< Numbers: the worker, its first item and its count. Part: the busy time.
  collective,  ///< Numbers: the call's, and its bytes. Part: the time spent waiting.
  message,     ///< Numbers: the peer, the bytes and the tag. Part: the same.
  wait,        ///< For a call in the background.
  bucket,      ///< Numbers: the step, the bucket and the slice's bytes.
  compute,     ///< Numbers: the step.
  blocked,     ///< The caller of a GradSync waits. Numbers: the step.
};

/// A text that is cut to fit.
template <std::size_t Size>
class Label {
 public:
  Label() = default;
  Label(std::string_view text) { text.copy(bytes_.data(), Size); }

  [[nodiscard]] std::string_view view() const {
    const std::string_view all(bytes_.data(), Size);
    return all.substr(0, all.find('\0'));
  }

 private:
  std::array<char, Size> bytes_{};
};

/// Something that has ended. Times are seconds of os::now().
struct Event {
  Kind kind{};
  std::uint16_t node =
      0;  ///< Of a chunk: among those of its pool. `group` is then the name of that.
  /// Of a chunk, its worker's process; of a call, its thread; else the number of its GradSync.
  std::int32_t owner = 0;
  double start = 0;
  double end = 0;
  double part = 0;
  std::array<std::uint64_t, 3> numbers{};
  Label<48> name{};
  Label<24> group{};
};
static_assert(sizeof(Event) == 128);

}  // namespace shoal::trace
