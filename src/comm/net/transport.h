#pragma once

#include <cstddef>
#include <memory>
#include <string>

// All that shoal asks of MPI or Gloo. The MPI plug-in includes this, and links nothing of shoal's.
namespace shoal::comm {

/// Bytes that live as long as any copy of the handle. No transfer can be called back, so a network
/// never gets a caller's array: a call that fails can then return at once.
struct Packet {
  std::shared_ptr<std::byte> data;
  std::size_t bytes = 0;
};

inline constexpr std::size_t largest_packet = (std::size_t{512} * 1024) + 64;

/// Moves packets between processes, which it knows by their addresses, from 0. Packets from one
/// sender arrive in order. No method waits, and only one runs at a time.
class Transport {
 public:
  class Listener {
   public:
    virtual Packet allocate(std::size_t bytes) = 0;
    virtual void deliver(int address, Packet packet) = 0;
    /// `how` completes "rank 2 ...".
    virtual void lose(int address, const std::string& how) = 0;

   protected:
    ~Listener() = default;
  };

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Holds `ticket` until the packet will arrive without further help from this process.
  virtual void send(int address, Packet packet, std::shared_ptr<void> ticket) = 0;

  /// A network without threads of its own moves packets only in poll().
  [[nodiscard]] virtual bool needs_polls() const { return false; }
  /// Returns whether anything moved. The listener may send.
  virtual bool poll(Listener& /*listener*/) { return false; }
  /// Whether a transfer is under way that needs further polls.
  [[nodiscard]] virtual bool busy() const { return false; }
};

}  // namespace shoal::comm
