#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "comm/net/transport.h"

namespace shoal::comm {

/// Keeps outgoing packets for a thread that sends them by other means.
class QueueTransport final : public Transport {
 public:
  struct Entry {
    int address;
    Packet packet;
    std::shared_ptr<void> ticket;
  };

  void send(int address, Packet packet, std::shared_ptr<void> ticket) override {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return;
    entries_.push_back({address, std::move(packet), std::move(ticket)});
    changed_.notify_one();
  }

  /// Waits for packets, or returns none once it is closed.
  std::vector<Entry> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !entries_.empty(); });
    return std::exchange(entries_, {});
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;  ///< Guards all that follows.
  std::condition_variable changed_;
  std::vector<Entry> entries_;
  bool is_closed_ = false;
};

}  // namespace shoal::comm
