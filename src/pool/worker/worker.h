#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pool/shared/message.h"
#include "pool/shared/queue.h"
#include "pool/shared/result_ring.h"
#include "pool/worker/fork_server.h"
#include "pool/worker/stopwatch.h"
#include "sched/chunks.h"

namespace shoal::pool {

/// A job's function, in a worker.
class Function {
 public:
  virtual ~Function() = default;

  /// Writes the body and the attachments of a value or an error, and says which. If it throws, the
  /// worker ends. It runs the user's code under `watch`.
  virtual Outcome call(std::uint64_t index, const Message& item, MessageWriter& result,
                       Stopwatch& watch) = 0;
};

/// What a language brings to a worker.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual std::unique_ptr<Function> load(const Message& function) = 0;
  /// Runs the wait of an idle worker.
  virtual void idle(os::FunctionRef<void()> wait) { wait(); }
};

/// A worker's side of the engine.
class Worker {
 public:
  explicit Worker(WorkerContext context);

  [[nodiscard]] int number() const { return segment_.settings().first_worker + context_.worker; }
  [[nodiscard]] bool is_remote() const { return segment_.settings().is_remote(); }
  [[nodiscard]] const env::ThreadPlan& plan() const { return context_.plan; }

  [[nodiscard]] Greeting greeting() const { return {context_.segment, context_.inputs}; }
  /// Breaks the pool with the error that `write` writes.
  void fail_to_start(os::FunctionRef<void(MessageWriter&)> write);

  /// The wire form of a StoredMessage that the running item refers to.
  [[nodiscard]] MappedBlob open_stored(Blob blob) const;
  /// Appends the message's attachments to `buffers`, which must be empty.
  Message open(const MessageReader& reader, std::vector<MappedBlob>& buffers);

  /// Runs tasks until the pool stops or this worker has done its number.
  void serve(Runtime& runtime);

 private:
  struct KnownJob {
    std::uint64_t id;
    std::unique_ptr<Function> function;
    sched::AdaptiveChunks chunks{};
    std::uint64_t items_per_task = 1;  ///< In its last chunk.
    bool is_adaptive;
  };

  bool find_chunk();
  void run_chunk(Runtime& runtime);
  void run_task(Runtime& runtime, std::uint64_t ticket);
  Outcome run_item(Runtime& runtime, std::uint64_t job, const Task& task, std::uint64_t index,
                   const MessageReader& item);
  Outcome explain(std::string_view why);
  void load(Runtime& runtime, std::uint64_t job, const Task& task);
  KnownJob* find(std::uint64_t job);
  void forget_ended_jobs();
  std::string_view bytes_of(ArenaRef ref, MappedBlob& holder) const;
  void start_clock(os::Seconds allowance);
  void stop_clock();
  void send(std::uint64_t ticket, Outcome outcome);
  void tell_parent(std::uint64_t job, const Task& task, const MessageReader& item, Outcome outcome);
  void send_timing(std::uint64_t ticket, std::uint64_t index, bool closes_chunk);
  void announce();
  [[nodiscard]] bool is_done() const;

  WorkerContext context_;
  const Segment& segment_ = *context_.segment;
  Slot& slot_ = segment_.slot(context_.worker);
  Claimer claimer_{segment_, context_.worker};
  ResultRing result_ring_{segment_, context_.worker, *context_.results};
  MessageWriter result_{context_.results};
  Stopwatch watch_{slot_};
  bool was_idle_ = true;
  int pid_ = os::process_id();
  std::uint32_t generation_ = os::fork_generation();
  std::vector<KnownJob> jobs_;    ///< The one that ran last is last.
  Function* function_ = nullptr;  ///< Of `last_job_`, once it has been looked up.
  MappedBlob task_bytes_;
  std::vector<MappedBlob> buffers_;
  MappingCache mappings_;
  std::uint64_t last_job_ = 0;
  std::uint64_t tiny_job_ = 0;  ///< The last whose items proved tiny.
  std::uint64_t tasks_done_ = 0;
  std::uint64_t items_taken_ = 0;  ///< In this chunk.
  std::uint64_t unannounced_bytes_ = 0;
  std::uint64_t unreceived_bytes_ = 0;  ///< Of attachments, as far as this worker knows.
};

}  // namespace shoal::pool
