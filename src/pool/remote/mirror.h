#pragma once

#include <map>
#include <memory>
#include <set>

#include "pool/parent/engine.h"
#include "pool/remote/line.h"
#include "pool/remote/objects.h"

namespace shoal::pool {

/// A pool on a node other than the program's: an engine of its own, fed by a Proxy.
class Mirror {
 public:
  /// `start` is given the engine once that needs its fork server.
  Mirror(std::uint32_t pool, std::string node_name,
         std::function<void(std::shared_ptr<Engine>)> start)
      : streams_{.pool = pool, .peer = 0},
        node_name_(std::move(node_name)),
        start_(std::move(start)) {}

  [[nodiscard]] Streams& streams() { return streams_; }

  void receive(std::string_view frames);
  /// Writes what has happened here. Returns how soon to call it again, even without news.
  os::Seconds report();
  [[nodiscard]] bool is_resting() const { return streams_.rest > 0 && jobs_.size() > 1; }

  void close();
  void terminate(bool is_interrupted);
  /// After one of those two: whether no process is left.
  [[nodiscard]] bool has_ended() const {
    return is_ending_ && (!has_started_ || engine_->has_finished());
  }

  /// Tells the program's node why it can take no more part.
  void fail(std::string_view why);

 private:
  void accept(const Frame& frame);
  void open(const RemoteSettings& settings);
  void greet(std::string_view bytes);
  void open_job(std::uint64_t id, const RemoteJob& options, MessageWriter& function);
  void submit(std::uint64_t id, std::string_view bytes);
  void end_job(std::uint64_t id, bool is_answer_wanted);
  void give_back(std::uint64_t most, bool is_answer_wanted);
  void report_results();
  void report_results_of(std::uint64_t id, Job& job);
  void report_starts();
  void report_running();

  Streams streams_;
  std::string node_name_;
  std::function<void(std::shared_ptr<Engine>)> start_;
  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Imports> imports_;
  /// By their ids on the program's node. Job 0 has no items, and hears why the engine stops.
  std::map<std::uint64_t, std::shared_ptr<Job>> jobs_;
  std::map<std::uint64_t, std::uint64_t> ids_there_;
  std::set<std::uint64_t> ending_;
  Results results_;
  std::vector<WorkersLap> laps_;
  std::uint64_t ready_ = 0;
  double running_told_at_ = 0;
  bool has_started_ = false;
  bool has_failed_ = false;
  bool is_ending_ = false;
};

}  // namespace shoal::pool
