#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>
#include <vector>

#include "comm/messages/frame.h"
#include "comm/messages/transfer.h"

namespace shoal::comm {

/// Pairs receives with messages by sender and tag, in order and in constant time.
class Matcher {
 public:
  /// A message that no receive has asked for.
  struct Early {
    int source;
    Frame frame;
    Location location{};
    std::vector<std::byte> payload{};  ///< What has come so far.
  };

  void add(Transfer& receive);
  void remove(Transfer& receive);
  /// The receive that was posted first, of those that want such a message.
  [[nodiscard]] Transfer* find_receive(int source, int tag);
  void drop_receives();

  /// It stays where it is until it is removed.
  Early& add(int source, const Frame& frame);
  /// The first that `receive` wants.
  [[nodiscard]] Early* find_early(const Message& receive);
  /// `early` is from find_early().
  void remove(const Early& early);

 private:
  using Earlies = std::list<Early>;

  TransferQueue* find_queue(int source, int tag, bool makes);

  std::unordered_map<int, Earlies> by_tag_;
  std::unordered_map<std::uint64_t, std::list<Earlies::iterator>> by_source_;
  /// Empty queues stay for a while, since most programs use the same few again.
  std::unordered_map<std::uint64_t, TransferQueue> receives_;
  std::uint64_t last_key_ = 0;
  TransferQueue* last_queue_ = nullptr;
  std::size_t waiting_ = 0;
  std::size_t from_anyone_ = 0;
};

}  // namespace shoal::comm
