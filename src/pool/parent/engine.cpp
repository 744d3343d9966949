#include "pool/parent/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "env/threads.h"
#include "trace/recorder.h"

namespace shoal::pool {
namespace {

void check(const PoolOptions& options) {
  const int workers = options.processes.value_or(1);
  if (workers < 1 || workers > most_workers) {
    throw std::invalid_argument(fmt::format(
        "Number of processes must be at least 1 and at most {}, not {}.", most_workers, workers));
  }
  if (options.threads.value_or(1) < 1) throw std::invalid_argument("threads must be at least 1.");
  if (options.retries < 0) throw std::invalid_argument("retries must not be negative.");
  if (!(options.task_timeout.value_or(os::forever).count() > 0)) {
    throw std::invalid_argument("task_timeout must be a positive number of seconds.");
  }
}

std::vector<std::shared_ptr<BlobStore>> make_stores(int workers) {
  std::vector<std::shared_ptr<BlobStore>> stores(1 + static_cast<std::size_t>(workers));
  for (auto& store : stores) store = std::make_shared<BlobStore>();
  return stores;
}

}  // namespace

int Engine::count_workers(const PoolOptions& options) {
  check(options);
  return options.processes.value_or(std::min(env::own_cpus(), most_workers));
}

std::shared_ptr<Engine> Engine::create(const PoolOptions& options, std::uint64_t tasks_per_worker,
                                       Reach reach) {
  const int workers = count_workers(options);
  if (reach.nodes.empty()) reach.nodes = {{"", static_cast<std::size_t>(workers)}};
  trace::follow_launcher();
  const int cpus = env::own_cpus();
  const Settings settings{.version = layout_version,
                          .parent = os::process_id(),
                          .workers = workers,
                          .threads = options.threads.value_or(0),
                          .share = std::max(cpus / workers, 1),
                          .is_timed = options.task_timeout ? 1U : 0U,
                          .tasks_per_worker = tasks_per_worker,
                          .first_worker = reach.first_worker};
  // A fork may have caught another thread in the middle of a change.
  return {new Engine(settings, options, std::move(reach.nodes)), [](Engine* engine) {
            if (!engine->is_inherited()) delete engine;
          }};
}

Engine::Engine(const Settings& settings, const PoolOptions& options, std::vector<sched::Node> nodes)
    : task_timeout_(options.task_timeout.value_or(os::forever)),
      segment_(settings),
      stores_(make_stores(settings.workers)),
      dispatcher_(segment_, stores_, options.retries, std::move(nodes)) {}

Engine::~Engine() {
  if (!thread_.joinable()) return;
  dispatcher_.stop("");
  thread_.join();
}

std::vector<int> Engine::inherited() const {
  std::vector<int> fds{segment_.file().get(), lifeline_.read_end.get(), requests_.sender.get()};
  for (const auto& store : stores_) fds.push_back(store->file().get());
  return fds;
}

void Engine::close_parents_end() {
  lifeline_.write_end = {};
  requests_.receiver = {};
}

void Engine::supervise(int fork_server) {
  requests_.sender = {};
  lifeline_.read_end = {};
  Supervisor& supervisor =
      supervisor_.emplace(segment_, stores_, dispatcher_, task_timeout_, fork_server,
                          std::move(lifeline_.write_end), std::move(requests_.receiver));
  thread_ = os::start_thread("shoal-pool", [this, &supervisor] {
    supervisor.run(is_interrupted_);
    is_finished_.store(true, std::memory_order_release);
    finish_bell_.ring();
  });
}

std::optional<int> Engine::pid_of(int worker) const {
  if (is_inherited() || is_finished_.load(std::memory_order_relaxed)) return std::nullopt;
  const Slot& slot = segment_.slot(worker);
  const int pid = slot.pid.load(std::memory_order_relaxed);
  if (pid != 0 && !slot.has_ended.load(std::memory_order_relaxed)) return pid;
  return segment_.is_stopping() ? std::nullopt : std::optional(0);
}

Dispatcher& Engine::dispatcher() {
  if (is_inherited()) {
    throw Error("a pool cannot be used in a forked child or in its own workers. Make one there.");
  }
  return dispatcher_;
}

void Engine::terminate(bool interrupted) {
  Dispatcher& own = dispatcher();
  if (interrupted) is_interrupted_.store(true, std::memory_order_relaxed);
  own.stop("the pool was terminated before this call had finished.");
}

void Engine::set_has_other_nodes(bool has_them) {
  has_other_nodes_.store(has_them, std::memory_order_relaxed);  // It publishes nothing.
  finish_bell_.ring();
}

void Engine::join() {
  dispatcher();
  os::wait_until(
      finish_bell_,
      [&] { return has_finished() && !has_other_nodes_.load(std::memory_order_relaxed); },
      [](os::Seconds /*waited*/) {});
}

}  // namespace shoal::pool
