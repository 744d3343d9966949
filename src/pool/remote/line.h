#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "comm/net/group_link.h"
#include "pool/remote/stream.h"

namespace shoal::pool {

/// The front of each packet. Only `frames` has more, and the other kinds overtake those that wait.
struct Notice {
  enum class Kind : std::uint8_t {
    frames,     ///< `number` bytes of frames have come in all. Any `asked_at` asks for that too.
    beat,       ///< The program's node gives its time. The answer adds the other's.
    close,      ///< The pool has done its work.
    terminate,  ///< `number` says whether that is because of Ctrl-C.
    ended,      ///< The pool has no process left there.
    leave,  ///< The program is over. `number` says whether all nodes have lasted. It is answered.
  };

  Kind kind{};
  std::uint32_t pool = 0;
  std::uint64_t number = 0;
  double asked_at = 0;
  double answered_at = 0;
  double rest = 0;  ///< With frames from the program's node: as in Streams.
};

/// Both directions of one pool between two nodes.
struct Streams {
  std::uint32_t pool;
  std::size_t peer;
  FrameWriter out{};
  FrameReader in{};
  std::uint64_t credited = 0;
  bool owes_credit = false;   ///< At once, and not only with the next frames.
  bool wants_credit = false;  ///< Likewise, from the peer.
  double job_changed_at = 0;  ///< When one last began or ended.
  /// The node holds so many tasks that both ends may sleep this long. The program's node sets it.
  double rest = 0;

  /// Of a notice of frames.
  void note(const Notice& notice) {
    out.confirm(notice.number);
    owes_credit |= notice.asked_at != 0;
  }
};

/// The way between the program's node and the others, which are its peers from 1 on. To each of
/// those it is peer 0. Apart from alert(), one thread uses it.
class Line final : comm::GroupState {
 public:
  using Accept = os::FunctionRef<void(std::size_t peer, const Notice&, std::string_view frames)>;

  /// `leaders` has one rank of each node.
  Line(const comm::AddressMap& leaders, std::size_t own);
  ~Line() = default;

  void send(std::size_t peer, const Notice& notice) const;
  /// Sends as much as the window allows, and confirms what has come.
  void flush(Streams& streams);

  /// Waits for packets, for up to `longest`. With `heeds_alerts`, alert() ends the wait too.
  /// If `is_resting`, packets need not be noticed before that.
  void receive(os::Seconds longest, bool is_resting, bool heeds_alerts, Accept accept);
  void alert();

  /// How the peer has gone, if the network knows of that.
  [[nodiscard]] std::optional<std::string> departure(std::size_t peer) const;

 private:
  // A lost node breaks nothing here.
  [[nodiscard]] bool broken() const override { return false; }
  [[nodiscard]] std::optional<comm::Failure> failure() const override { return std::nullopt; }
  bool adopt(const comm::Failure& /*failure*/) override { return false; }

  bool fetch();
  os::Seconds poll(os::Seconds rest);

  std::size_t first_peer_;
  std::size_t end_of_peers_;
  os::Bell bell_;
  comm::GroupLink link_;
  std::atomic<bool> is_alerted_{false};
  double hurried_at_ = 0;  ///< By a job that began or ended, or by a large packet.
  std::vector<std::pair<std::size_t, comm::Packet>> fetched_;
};

/// Counts how long a peer has been silent. Time in which this process did not run is left out, so
/// that a batch system may suspend the whole job.
class Silence {
 public:
  void hear() { seconds_ = 0; }
  /// Returns its length.
  double go_on(double now) {
    seconds_ += std::min(now - std::exchange(last_look_, now), 1.0);
    return seconds_;
  }

 private:
  double last_look_ = os::now();
  double seconds_ = 0;
};

inline constexpr double beat_seconds = 0.25;
/// How often each end looks at a pool that has tasks, unless it rests.
inline constexpr double busy_seconds = 0.005;

}  // namespace shoal::pool
