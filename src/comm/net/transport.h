#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

// All that shoal asks of MPI or Gloo. The MPI plug-in includes this, and links nothing of shoal's.
namespace shoal::comm {

inline constexpr std::size_t envelope_bytes = 64;
inline constexpr std::size_t largest_payload = std::size_t{1} << 20U;

/// An envelope and a payload.
struct Packet {
  /// These bytes live as long as any copy of the handle.
  std::shared_ptr<std::byte> data;
  std::size_t bytes = 0;
  /// If not empty, this is the payload, in a caller's array. It arrives behind its envelope, as one
  /// packet, and only if all of it has been read before Transport::stop().
  std::span<const std::byte> lent{};

  [[nodiscard]] std::span<const std::byte> payload() const {
    if (!lent.empty()) return lent;
    return {data.get() + envelope_bytes, bytes - envelope_bytes};
  }
};

struct Outgoing {
  int address;
  Packet packet;
  /// Held until the packet will arrive without further help from this process.
  std::shared_ptr<void> ticket{};
  bool is_one_way = false;  ///< No large packets are expected from the receiver meanwhile.
};

/// Moves packets between processes, which it knows by their addresses, from 0. Packets from one
/// sender arrive in order. Only stop() waits, and only one method runs at a time.
///
/// It never receives into a caller's array: no transfer can be called back, so a peer that has
/// stalled could write to that long after the call has failed.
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

  /// It may tell the listener of a loss at once.
  virtual void send(Outgoing outgoing, Listener& listener) = 0;
  /// Whether nothing but this transport could read a lent payload after stop().
  [[nodiscard]] virtual bool takes_loans() const { return true; }

  /// A network without threads of its own moves packets only in poll().
  [[nodiscard]] virtual bool needs_polls() const { return false; }
  /// Returns whether anything moved, and then there may be more to do. The listener may send.
  virtual bool poll(Listener& /*listener*/) { return false; }
  /// Whether a transfer is under way that needs further polls.
  [[nodiscard]] virtual bool busy() const { return false; }

  /// The last call. Returns once no thread of the transport's will read a lent payload.
  virtual void stop() {}
};

}  // namespace shoal::comm
