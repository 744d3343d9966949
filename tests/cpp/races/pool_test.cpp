// A pool's queue, result rings, stores and supervisor, with threads for its workers.
#include <unistd.h>

#include <thread>

#include "os/child.h"
#include "pool/parent/engine.h"
#include "pool/parent/feed.h"
#include "pool/worker/worker.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

using pool::Outcome;

class Reverse : public pool::Function, public pool::Runtime {
 public:
  std::unique_ptr<pool::Function> load(const pool::Message& function) override {
    EXPECT_EQ(function.body, "reverse");
    return std::make_unique<Reverse>();
  }

  Outcome call(std::uint64_t index, const pool::Message& item, pool::MessageWriter& result,
               pool::Stopwatch& watch) override {
    watch.time([&] { result.body().append(std::string(item.body.rbegin(), item.body.rend())); });
    if (index % 3000 == 20) os::sleep_for(os::Seconds(0.015));  // Its pack is cut.
    return Outcome::value;
  }
};

class PoolOfThreads {
 public:
  explicit PoolOfThreads(int workers)
      : engine_(pool::Engine::create({.processes = workers, .task_timeout = os::Seconds(600)}, 0)) {
    const std::vector<int> files = engine_->inherited();
    const auto own = [&](int position) { return os::Fd(dup(files[comm::index(position)])); };
    const int fork_server = os::fork_process();
    if (fork_server == 0) wait_to_be_dismissed(files[pool::lifeline_pipe]);
    for (int worker = 0; worker < workers; ++worker) {
      threads_.emplace_back(
          serve, pool::WorkerContext{
                     worker,
                     std::make_unique<pool::Segment>(own(pool::segment_file)),
                     std::make_shared<pool::BlobStore>(own(pool::input_store)),
                     std::make_shared<pool::BlobStore>(own(pool::first_result_store + worker)),
                     {}});
    }
    engine_->supervise(fork_server);
  }

  // Expects the right result for each of `count` items, or cancels them after `wanted` results.
  void map(const pool::JobOptions& options, std::size_t count, std::size_t wanted) const {
    pool::Dispatcher& dispatcher = engine_->dispatcher();
    pool::MessageWriter writer = engine_->writer();
    writer.body().append("reverse");
    writer.finish_message();
    const auto job = dispatcher.open(options, "map", writer);
    job->has_tiny_items = true;  // Under the sanitizer, none would be quick enough for a pack.
    std::size_t sent = 0;
    std::size_t received = 0;
    const auto read = [&](pool::MessageWriter& items) {
      items.body().append(item(sent));
      items.finish_message();
      return ++sent < count ? pool::Read::item : pool::Read::last_item;
    };
    for (pool::Results results; received < wanted;) {
      if (sent == count || pool::feed(dispatcher, *job, writer, read) == pool::Feeding::blocked) {
        dispatcher.wait(*job, os::Seconds(0.001));
      }
      dispatcher.take(*job, results);
      results.pop_all([&](const pool::Result& result) {
        EXPECT_TRUE(
            std::ranges::equal(result.message.body | std::views::reverse, item(result.index)));
        ++received;
      });
      dispatcher.mark_used(*job, received);
    }
    dispatcher.cancel(*job);
  }

 private:
  // Most fit in a cell, some go through the arena, and a few through the stores.
  static std::string item(std::size_t index) {
    const std::size_t padding = index % 5000 == 7 ? 70'000 << (index / 5000 % 3) : index % 64;
    return std::to_string(index) + std::string(index % 2 * padding, 'x');
  }

  [[noreturn]] void wait_to_be_dismissed(int lifeline) const {
    engine_->close_parents_end();
    pool::WorkerCommand command{};
    while (read(lifeline, &command, sizeof(command)) > 0 &&
           command.kind != pool::WorkerCommand::Kind::finish) {
    }
    _exit(0);
  }

  static void serve(pool::WorkerContext context) {
    const pool::Segment& segment = *context.segment;
    pool::Worker worker(std::move(context));
    Reverse runtime;
    worker.serve(runtime);
    segment.slot(worker.number()).has_ended.store(true, std::memory_order_release);
    segment.call_supervisor();
  }

  std::vector<std::jthread> threads_;
  std::shared_ptr<pool::Engine> engine_;
};

TEST(Races, a_pool_serves_every_kind_of_job_at_once_while_its_queue_goes_round) {
  const PoolOfThreads workers(4);
  const std::array<std::function<void()>, 5> callers{
      [&] { workers.map({}, 2 * pool::cell_count, 2 * pool::cell_count); },
      [&] { workers.map({.chunk = 300}, 20'000, 20'000); },
      [&] { workers.map({.is_prompt = true, .is_bounded = true}, 6000, 6000); },
      [&] {
        for (int call = 0; call < 300; ++call) workers.map({.is_map = false}, 1, 1);
      },
      [&] {
        for (int call = 0; call < 20; ++call) workers.map({.is_prompt = true}, 2000, 10);
      },
  };
  run_processes(callers.size(), [&](int caller) { callers.at(comm::index(caller))(); });
}

}  // namespace
}  // namespace shoal::test
