#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>

#include "os/function_ref.h"
#include "pool/shared/blob_store.h"
#include "pool/shared/bytes.h"

// What the two ends of a pool say to each other: frames of any size, in order, cut into packets.
namespace shoal::pool {

/// A message is its wire form, and then an object's id for each attachment. `id` is a job's, unless
/// another is named.
enum class FrameKind : std::uint8_t {
  // From the program's node.
  open,      ///< RemoteSettings.
  greeting,  ///< Its messages. The workers can then start.
  blob,      ///< An object's bytes. The other way, the next attachment of a result.
  array,     ///< An object that is a shared array. If it is there already, its new contents.
  piece,    ///< An object: its offset in the program's store, the pieces it needs, and its message.
  drop,     ///< Of an object.
  job,      ///< RemoteJob, and the function's message if there is one.
  tasks,    ///< The first index and its attempts, the pieces needed, and a message for each item.
  end_job,  ///< Any contents ask for `forgotten`.
  recall,   ///< `id` tasks are wanted back.
  // To it.
  ready,      ///< `id` workers have started.
  laps,       ///< WorkersLaps, ahead of their results.
  results,    ///< For each, its index, outcome and wire form. Only the last may have attachments.
  running,    ///< RunningLaps.
  returned,   ///< ItemRanges.
  forgotten,  ///< None of the job's items is running any longer.
  failed,     ///< A text that says why the engine there has stopped.
};

struct RemoteSettings {
  std::int32_t workers;
  std::int32_t first_worker;
  std::int32_t threads;  ///< Zero for the default.
  std::int32_t retries;
  double task_timeout;
  std::uint64_t tasks_per_worker;
};

struct RemoteJob {
  std::uint64_t chunk;
  std::uint32_t fails_fast;
  std::uint32_t is_prompt;
};

struct Frame {
  FrameKind kind;
  std::uint64_t id;
  MappedBlob contents;
};

template <class T>
std::string_view as_text(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// The writing end. No more than a window of bytes is on its way, so the rest takes no packets.
class FrameWriter {
 public:
  /// Enough for 25 Gbit/s with an answer after a millisecond.
  static constexpr std::uint64_t window = std::uint64_t{4} << 20U;

  void write(FrameKind kind, std::uint64_t id, std::string_view contents = {});
  /// It keeps `contents` until they have gone, without a copy.
  void write(FrameKind kind, std::uint64_t id, MappedBlob contents);

  /// How many bytes may go now, in a packet with room for `most`.
  [[nodiscard]] std::size_t ready(std::size_t most) const;
  void take(std::span<std::byte> packet);
  /// The reader has had that many in all.
  void confirm(std::uint64_t bytes) { confirmed_ = bytes; }

  [[nodiscard]] std::uint64_t written() const { return written_; }
  [[nodiscard]] std::uint64_t confirmed() const { return confirmed_; }
  [[nodiscard]] std::uint64_t backlog() const { return written_ - confirmed_; }

 private:
  void write_head(FrameKind kind, std::uint64_t id, std::uint64_t bytes);
  void seal();

  std::deque<MappedBlob> parts_;
  std::size_t front_taken_ = 0;
  Bytes tail_;  ///< Follows the parts.
  std::uint64_t written_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t confirmed_ = 0;
};

struct FrameHead {
  std::uint64_t kind;
  std::uint64_t id;
  std::uint64_t bytes;
};

class FrameReader {
 public:
  /// Gives `accept` each frame that `bytes` complete. Its contents are aligned, and writable.
  void read(std::string_view bytes, os::FunctionRef<void(const Frame&)> accept);
  [[nodiscard]] std::uint64_t count() const { return count_; }

 private:
  FrameHead head_{};
  MappedBlob contents_;
  std::size_t filled_ = 0;  ///< Of the head and the contents.
  std::uint64_t count_ = 0;
};

}  // namespace shoal::pool
