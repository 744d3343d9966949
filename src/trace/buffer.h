#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/memory.h"
#include "trace/event.h"

namespace shoal::trace {

/// What one process recorded.
struct Recording {
  int pid = 0;
  std::optional<int> rank{};
  int node = 0;
  std::uint64_t dropped = 0;  ///< Older events, for which there was no room.
  std::vector<Event> events{};
};

/// One process's latest events. It has one writer at a time, which may be killed at any moment.
class Ring {
 public:
  void push(const Event& event);

 private:
  friend class Buffer;

  struct Header {
    std::atomic<std::uint64_t> count;
    std::int32_t pid;
    std::int32_t rank;  ///< Negative for none.
  };

  Ring(const os::Fd& file, std::uint64_t offset, std::size_t bytes, std::uint64_t slots);
  [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(mapping_.data()); }
  [[nodiscard]] Event& at(std::uint64_t count) const {
    return reinterpret_cast<Event*>(mapping_.data())[1 + (count % slots_)];
  }
  [[nodiscard]] Recording read() const;

  os::Mapping mapping_;
  std::uint64_t slots_;
};

/// Shared memory with a ring for each of several processes. It outlasts them, and only what they
/// write takes room.
class Buffer {
 public:
  Buffer(std::uint32_t rings, std::uint64_t events_per_ring);
  /// The buffer of another process, by its address(). Throws Error if that is out of reach.
  static Buffer open(std::string_view address);

  explicit Buffer(os::Fd file);

  [[nodiscard]] const os::Fd& file() const { return file_; }
  [[nodiscard]] std::string address() const;
  /// A ring for this process, unless all are taken.
  [[nodiscard]] std::optional<Ring> claim(std::optional<int> rank) const;

  [[nodiscard]] std::uint32_t claimed() const;
  [[nodiscard]] Recording read(std::uint32_t ring) const { return ring_at(ring).read(); }

 private:
  struct Header {
    std::uint32_t version;
    std::uint32_t rings;
    std::uint64_t slots;
    std::atomic<std::uint32_t> claims;
  };

  [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(mapping_.data()); }
  [[nodiscard]] Ring ring_at(std::uint32_t ring) const;

  os::Fd file_;
  os::Mapping mapping_;
};

}  // namespace shoal::trace
