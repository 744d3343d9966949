#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "comm/net/transport.h"

// Between the core and the plug-in, which is built once for each MPI's binary interface. A
// communicator is passed as the integer that MPI has for it. Errors are
// std::runtime_error.
namespace shoal::mpi {

/// A network on a private copy of a communicator.
class Transport : public comm::Transport {
 public:
  /// Whether `handle` has the same processes in the same order.
  [[nodiscard]] virtual bool serves(int handle) const = 0;

  /// Returns whether all processes have called it. It may run beside the other methods.
  virtual bool all_have_ended() = 0;

  /// Leaves no request pending, so that MPI can be finalised. Nothing is called afterwards.
  virtual void cancel_requests() = 0;
};

struct Connection {
  int remote = 0;                                ///< A rank on another node than rank 0's, or 0.
  std::optional<std::thread::id> only_thread{};  ///< Polls by any other do nothing.
  std::function<void()> wake{};  ///< If set, such a poll calls it when there are packets to send.
  bool takes_loans = false;  ///< The program makes no calls of its own, which would move a loan on.
};

/// What each process tells the others.
struct PeerInfo {
  std::uint64_t machine = 0;
  std::uint64_t nonce = 0;
  std::uint64_t mpi_node = 0;  ///< The lowest rank that shares memory with it, as MPI sees it.
};

struct PeerTable {
  int rank = 0;
  std::vector<PeerInfo> peers;
};

class Plugin {
 public:
  enum class State : std::uint8_t { not_started, running, finalised };

  [[nodiscard]] virtual State state() const = 0;
  /// Whether any thread may call MPI at any time.
  [[nodiscard]] virtual bool allows_threads() const = 0;
  [[nodiscard]] virtual int world() const = 0;
  /// Whether it is a communicator within one group, and not the null one.
  [[nodiscard]] virtual bool is_usable(int handle) const = 0;
  /// `callback` runs when anyone starts to finalise MPI.
  virtual void at_finalise(void (*callback)()) = 0;
  /// Moves the program's own transfers on.
  virtual void make_progress() = 0;

  // These are collective, and cannot be interrupted.

  virtual void initialise() = 0;
  virtual PeerTable list_peers(int handle, PeerInfo own) = 0;
  virtual std::shared_ptr<Transport> connect(int handle, Connection connection) = 0;
  virtual void finalise() = 0;

 protected:
  ~Plugin() = default;
};

/// The name of the plug-in's one function, which takes nothing and returns its Plugin.
inline constexpr const char* entry_point = "shoal_mpi_plugin_2";

}  // namespace shoal::mpi
