#include <fmt/format.h>
#include <shoal/pool.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "env/threads.h"
#include "os/child.h"
#include "pool/parent/engine.h"
#include "pool/parent/feed.h"
#include "pool/worker/worker.h"

namespace shoal::detail {
namespace {

using pool::Outcome;

class BoundFunction : public pool::Function {
 public:
  explicit BoundFunction(const BytePool::Function& function) : function_(function) {}

  Outcome call(std::uint64_t /*index*/, const pool::Message& item, pool::MessageWriter& result,
               pool::Stopwatch& watch) override {
    bytes_.clear();
    try {
      watch.time([&] { function_(item.body, bytes_); });
      result.body().append(bytes_);
      return Outcome::value;
    } catch (const std::exception& error) {
      result.body().append(error.what());
    } catch (...) {
      result.body().append("it threw something that is not a std::exception");
    }
    return Outcome::error;
  }

 private:
  const BytePool::Function& function_;
  std::string bytes_;
};

class OneFunction : public pool::Runtime {
 public:
  explicit OneFunction(const BytePool::Function& function) : function_(function) {}

  std::unique_ptr<pool::Function> load(const pool::Message& /*function*/) override {
    return std::make_unique<BoundFunction>(function_);
  }

 private:
  const BytePool::Function& function_;
};

[[noreturn]] void be_fork_server_or_worker(pool::Engine& engine,
                                           const BytePool::Function& function) {
  int status = 0;
  try {
    engine.close_parents_end();
    pool::Worker worker(pool::run_fork_server(
        engine.inherited(), [] { return os::fork_process(); },
        [](const pool::Greeting& /*greeting*/) {}));
    OneFunction runtime(function);
    worker.serve(runtime);
  } catch (const std::exception& error) {
    os::warn(error.what());
    status = 1;
  }
  std::cout.flush();
  os::exit_child(status);
}

// One call of map(). If it is left by an exception, its unstarted items never run.
class Map {
 public:
  Map(pool::Engine& engine, std::uint64_t chunk, const BytePool::Sink& sink)
      : dispatcher_(engine.dispatcher()),
        writer_(engine.writer()),
        sink_(sink),
        job_(dispatcher_.open({.chunk = chunk}, "map", writer_)) {}
  Map(const Map&) = delete;
  Map& operator=(const Map&) = delete;
  ~Map() { dispatcher_.cancel(*job_); }

  void run(const BytePool::Source& source) {
    std::string bytes;
    const auto read_item = [&](pool::MessageWriter& items) {
      bytes.clear();
      if (!source(bytes)) return pool::Read::nothing;
      items.body().append(bytes);
      items.finish_message();
      return pool::Read::item;
    };
    for (auto state = pool::Feeding::going; state != pool::Feeding::done; collect()) {
      state = pool::feed(dispatcher_, *job_, writer_, read_item);
      if (state == pool::Feeding::blocked) dispatcher_.wait_for_room(*job_);
    }
    while (!collect()) dispatcher_.wait(*job_, os::forever);
    if (first_failure_) throw WorkerError(first_failure_->what(), first_failure_->index());
  }

 private:
  // Returns whether those were the last results.
  bool collect() {
    const bool are_last = dispatcher_.take(*job_, results_);
    results_.pop_all([&](const pool::Result& each) { accept(each); });
    return are_last;
  }

  void accept(const pool::Result& result) {
    const std::string_view body = result.message.body;
    if (result.outcome == Outcome::value) return sink_(result.index, body);
    if (result.index == pool::whole_job) throw Error(std::string(body));
    if (first_failure_ && first_failure_->index() < result.index) return;
    first_failure_.emplace(fmt::format("item {} failed: {}", result.index, body), result.index);
  }

  pool::Dispatcher& dispatcher_;
  pool::MessageWriter writer_;
  const BytePool::Sink& sink_;
  std::shared_ptr<pool::Job> job_;
  pool::Results results_;
  std::optional<WorkerError> first_failure_;
};

}  // namespace

BytePool::BytePool(const Function& function, const PoolOptions& options)
    : engine_(pool::Engine::create(options, 0)) {
  env::prepare_to_fork();
  std::cout.flush();
  const int fork_server = os::fork_process();
  if (fork_server == 0) be_fork_server_or_worker(*engine_, function);
  engine_->supervise(fork_server);
}

int BytePool::size() const { return engine_->workers(); }

void BytePool::map(const Source& source, const Sink& sink,
                   std::optional<std::size_t> chunksize) const {
  if (chunksize == 0) throw std::invalid_argument("map: chunksize must be at least 1.");
  Map(*engine_, chunksize.value_or(0), sink).run(source);
}

PoolOptions for_items(PoolOptions options, std::size_t items) {
  const auto useful = static_cast<int>(std::clamp<std::size_t>(items, 1, pool::most_workers));
  options.processes = std::min(options.processes.value_or(env::own_cpus()), useful);
  return options;
}

}  // namespace shoal::detail
