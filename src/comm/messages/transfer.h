#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "comm/core/completion.h"
#include "comm/core/failure.h"
#include "comm/core/location.h"
#include "comm/core/shape.h"
#include "comm/core/view.h"

namespace shoal::comm {

/// A message of up to this many bytes is sent without waiting for its receive.
inline constexpr std::size_t buffered_bytes = 4096;

/// One side of a message.
struct Message {
  enum class Side : std::uint8_t { send, recv };

  Side side;
  View data;
  int peer;  ///< For a receive, may be any_source.
  int tag;
  Shape shape{};  ///< For an object, the code of its type.
  /// A receive also takes a shorter message, and any dtype if one of the two sides is uint8.
  bool is_buffer = false;
  /// If not, its timeout runs only once a thread waits for it.
  bool is_timed = true;
  /// If it is an object: the bytes of a send, or what a receive resizes and then fills.
  std::string* object = nullptr;
};

/// Such as `recv from rank 1 with tag 0 on group "world"`.
std::string describe(const Message& message, const std::string& group);

struct Transfer;

/// Set when the transfer joins a list.
struct TransferLinks {
  Transfer* previous;
  Transfer* next;
};

/// What only a large message needs, once the peer knows of it.
struct Bulk {
  std::size_t moved = 0;
  bool goes_ahead = false;  ///< Its pieces follow its offer unasked.
  bool owes_answer = false;
  bool is_pulled = false;
  /// For a receive that could be pulled or not: since when it is on its way.
  std::optional<os::Clock::time_point> timed_since;

  Location other;  ///< The peer's array, while this rank copies from it or to it.
  Region region;   ///< That array's memory, if it is shared.
  Region lent;     ///< This array's memory, while the peer may write to it.
};

/// A send or receive. Once posted, it must stay where it is until it is done.
struct Transfer : Completion {
  Transfer(Message&& posted, Timeouts timeouts) : message(std::move(posted)), deadline(timeouts) {}

  Message message;       ///< Once a receive is matched, `peer` is its sender.
  std::uint64_t id = 0;  ///< Its number among this rank's, and for a matched receive its message's.
  std::unique_ptr<Bulk> bulk;

  Deadline deadline;
  /// Set by checks, and cleared by progress.
  os::Clock::time_point idle_since = not_idle;
  static constexpr os::Clock::time_point not_idle = os::Clock::time_point::max();

  TransferLinks in_queue;
  TransferLinks by_progress;
};

/// A list that allocates nothing.
template <TransferLinks Transfer::* links>
class TransferList {
 public:
  [[nodiscard]] bool empty() const { return front_ == nullptr; }
  [[nodiscard]] Transfer* front() const { return front_; }
  [[nodiscard]] Transfer* back() const { return back_; }

  void push_back(Transfer& transfer) {
    transfer.*links = {back_, nullptr};
    (back_ != nullptr ? (back_->*links).next : front_) = &transfer;
    back_ = &transfer;
  }

  void remove(Transfer& transfer) {
    const auto [previous, next] = transfer.*links;
    (previous != nullptr ? (previous->*links).next : front_) = next;
    (next != nullptr ? (next->*links).previous : back_) = previous;
  }

 private:
  Transfer* front_ = nullptr;
  Transfer* back_ = nullptr;
};

using TransferQueue = TransferList<&Transfer::in_queue>;

}  // namespace shoal::comm
