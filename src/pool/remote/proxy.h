#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "pool/parent/engine.h"
#include "pool/remote/line.h"
#include "pool/remote/objects.h"
#include "sched/node_share.h"

namespace shoal::pool {

/// What the program's node knows of another, for all pools.
struct Peer {
  std::string name;
  std::uint64_t cpus = 1;
  double clock_offset = 0;  ///< Its clock less this node's.
  double round_trip = 2e-3;
};

/// Stands for one other node's workers in a pool. It takes tasks from the queue as they would, and
/// hands in their results. The node holds only what lasts its workers until more can come.
class Proxy {
 public:
  /// `node` counts the pool's nodes. Sends `greeting`, whose shared arrays are `standing`.
  Proxy(Engine& engine, std::size_t node, Streams streams, const Peer& peer,
        const RemoteSettings& settings, const MessageWriter& greeting,
        const Snapshots::Taken& standing);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  [[nodiscard]] Streams& streams() { return streams_; }
  [[nodiscard]] std::size_t node() const { return node_; }

  /// Throws Error if the node's engine has stopped.
  void receive(Assigning& accounts, std::string_view frames);
  void confirm(const Notice& notice);

  /// Sends tasks, and tells of jobs that have ended. Returns whether it would take more.
  bool supply(Assigning& accounts);
  [[nodiscard]] bool has_idle_workers(const Assigning& accounts) const {
    return accounts.held() < ready_;
  }
  /// For when others are idle: asks for the tasks that should have begun by now, or will not soon.
  void recall_overdue(const Assigning& accounts);

 private:
  struct Known {
    std::shared_ptr<Job> job;
    sched::Pace pace{};
    bool is_ending = false;
  };
  /// Neighbouring items that are about to go in one frame.
  struct Run {
    ItemRange items{};
    const Kept* kept = nullptr;
    Bytes contents{};
  };

  [[nodiscard]] double trip() const { return trip_there_ + trip_back_; }
  sched::Pace& pace_of(const Job& job);
  std::uint64_t tasks_to_hold(const Job& job, std::uint64_t share);
  void choose_rest(const Assigning& accounts);
  bool is_worth_a_trip(const Job& job, std::uint64_t waiting, double now);
  void assign(Assigning& accounts, std::uint64_t surplus);
  void send(Assigning& accounts, const std::shared_ptr<Job>& job, ItemRange items,
            Outbound messages);
  void send_run();
  void end_jobs();
  void accept(Assigning& accounts, const Frame& frame);
  void accept_laps(Assigning& accounts, std::uint64_t job, std::string_view bytes);
  void accept_results(Assigning& accounts, std::uint64_t job, std::string_view bytes);
  void accept_returned(Assigning& accounts, std::string_view bytes);
  [[nodiscard]] WorkersLap as_seen_here(WorkersLap lap) const;

  std::size_t node_;
  Streams streams_;
  const Peer& peer_;
  int first_worker_;
  std::uint64_t workers_here_;
  std::uint64_t all_workers_;
  Exports exports_;
  std::uint64_t ready_ = 0;  ///< Of its workers.
  std::map<std::uint64_t, Known> jobs_;
  sched::Pace single_calls_;
  sched::Pace unknown_;
  sched::Swiftness swiftness_;
  Run run_;
  std::vector<MappedBlob> buffers_;  ///< For the next result.

  double trip_there_;
  double trip_back_;
  std::optional<std::pair<std::uint64_t, double>> probe_;  ///< A place in the stream, and its time.
  double probed_at_ = 0;
  double rested_at_ = 0;  ///< A trip that a rest has lengthened says nothing of the link.
  std::optional<double> oldest_lap_;  ///< Of the results that are to come.
  std::optional<double> idle_since_;
  std::optional<double> hesitating_since_;
  double supplied_at_ = 0;
  bool is_recalling_ = false;
  bool has_room_ = false;
};

}  // namespace shoal::pool
