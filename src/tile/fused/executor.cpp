#include "tile/fused/executor.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <numeric>
#include <thread>
#include <tuple>

#include "env/threads.h"
#include "os/clock.h"
#include "os/self.h"
#include "os/wait.h"
#include "tile/fused/accumulators.h"
#include "tile/fused/runner.h"
#include "tile/planner.h"
#include "tile/tiler.h"

namespace shoal::tile {
namespace {

// In elements. Threads that fill the same new huge page would both clear it, so claims start long.
constexpr std::int64_t longest_claim = std::int64_t{1} << 21U;
constexpr std::int64_t shortest_claim = std::int64_t{1} << 14U;
constexpr std::int64_t between_checks = std::int64_t{1} << 14U;
constexpr std::size_t most_partial_bytes = std::size_t{1} << 20U;
constexpr double share_lifetime = 0.25;  // In seconds.

std::int64_t elements_of(const Program& program) {
  return std::reduce(program.shape.begin(), program.shape.end(), std::int64_t{1},
                     std::multiplies());
}

std::ptrdiff_t broadcast_axes(const Array* array) { return std::ranges::count(array->strides, 0); }

// The first is a target if there is one, and else a source that is broadcast least.
std::vector<const Array*> arrays_of(const Program& program) {
  std::vector<const Array*> arrays;
  for (const auto member : {&Value::target, &Value::source}) {
    for (const Value& value : program.values) {
      if (const std::optional<Array>& array = value.*member) arrays.push_back(&*array);
    }
  }
  std::iter_swap(arrays.begin(), std::ranges::min_element(arrays, {}, broadcast_axes));
  if (program.reduction) arrays.push_back(&program.reduction->target);
  return arrays;
}

std::int64_t tile_elements(const Program& program, const Settings& settings) {
  if (!settings.tile_bytes) {
    // A lone step has nothing to keep in the cache.
    if (program.steps.size() == 1 && !program.reduction) return shortest_claim;
    return static_cast<std::int64_t>(fused_tile_elements(topology(), live_bytes(program)));
  }
  std::size_t bytes = 0;
  for (const Value& value : program.values) {
    if (value.source && broadcast_axes(&*value.source) < std::ssize(program.shape)) {
      bytes += value.item_bytes;
    }
  }
  const std::uint64_t elements = *settings.tile_bytes / std::max<std::size_t>(bytes, 1);
  return static_cast<std::int64_t>(std::clamp<std::uint64_t>(elements, 1, longest_claim));
}

// Finding it reads several files, which takes as long as a small pass.
int recent_share() {
  thread_local std::tuple<std::uint32_t, double, int> known{0, 0, 0};
  auto& [generation, time, share] = known;
  if (share == 0 || generation != os::fork_generation() || os::now() > time + share_lifetime) {
    known = {os::fork_generation(), os::now(), env::own_cpus()};
  }
  return share;
}

int threads_for(const Program& program, const Settings& settings, std::int64_t tasks) {
  const std::int64_t work = elements_of(program) * (std::ssize(program.steps) + 1);
  const std::int64_t useful = std::min(work / settings.work_per_thread, tasks);
  if (useful < 2) return 1;
  return static_cast<int>(
      std::min<std::int64_t>(useful, settings.threads ? *settings.threads : recent_share()));
}

// A task is a tile, or in a reduction a part of a stack. How stacks are parted depends only on the
// program, and their parts are merged in order.
class Execution {
 public:
  Execution(const Program& program, const Settings& settings)
      : program_(program),
        grid_(program.shape, arrays_of(program),
              program.reduction ? &program.reduction->target : nullptr,
              tile_elements(program, settings)),
        placement_(place_values(program, grid_)),
        part_bytes_(program.reduction ? Accumulators::most_bytes(*program.reduction, grid_) : 0),
        part_height_(choose_part_height()),
        parts_((grid_.stack_height() + part_height_ - 1) / part_height_),
        tasks_(grid_.stacks() * parts_),
        task_elements_(grid_.box(0).count * part_height_),
        threads_(threads_for(program, settings, tasks_)),
        partial_(parts_ > 1 ? static_cast<std::size_t>(tasks_) * part_bytes_ : 0),
        raised_(program.steps.size() + (program.reduction ? 1 : 0)) {}

  Outcome run() {
    lead(0);
    if (failure_) std::rethrow_exception(failure_);
    if (parts_ > 1) merge_parts();
    return {{raised_.begin(), raised_.end()}, threads_};
  }

 private:
  [[nodiscard]] std::int64_t choose_part_height() const {
    if (part_bytes_ == 0) return 1;
    const auto most_tasks = static_cast<std::int64_t>(most_partial_bytes / part_bytes_);
    const std::int64_t most_parts = std::max<std::int64_t>(most_tasks / grid_.stacks(), 1);
    const std::int64_t height = std::max(shortest_claim / grid_.box(0).count,
                                         (grid_.stack_height() + most_parts - 1) / most_parts);
    return std::min(height, grid_.stack_height());
  }

  // Each thread starts two more, so that many start soon.
  void lead(int member) {
    const std::uint32_t generation = os::fork_generation();
    auto helpers = std::make_unique<std::vector<std::thread>>();
    try {
      for (int other = (2 * member) + 1; other < std::min((2 * member) + 3, threads_); ++other) {
        helpers->push_back(os::start_thread("shoal-tiles", [this, other] { lead(other); }));
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads do the work.
    }
    try {
      work(member == 0);
    } catch (...) {
      // Relaxed: `failure_` is read only after all threads have been joined.
      if (!is_stopped_.exchange(true, std::memory_order_relaxed))
        failure_ = std::current_exception();
    }
    if (os::fork_generation() != generation) {  // By a signal handler. The threads are not here.
      std::ignore = helpers.release();
      return;
    }
    for (std::thread& helper : *helpers) helper.join();
  }

  // Relaxed: the counter only divides the tasks, and joining publishes their results.
  std::pair<std::int64_t, std::int64_t> claim() {
    const std::int64_t left = tasks_ - next_task_.load(std::memory_order_relaxed);
    const std::int64_t least = std::max<std::int64_t>(shortest_claim / task_elements_, 1);
    const std::int64_t count = std::clamp(left / (std::int64_t{2} * threads_), least,
                                          std::max(longest_claim / task_elements_, least));
    const std::int64_t first = next_task_.fetch_add(count, std::memory_order_relaxed);
    return {first, std::min(first + count, tasks_)};
  }

  struct Worker {
    Runner runner;
    std::optional<Accumulators> accumulators;
    std::optional<os::Checks> checks{};
    std::int64_t unchecked = 0;
    int reduction_raised = 0;
    std::int64_t next_tile = -1;
    Box next{};
  };

  void work(bool is_caller) {
    Worker worker{{program_, grid_, placement_}, new_accumulators()};
    if (is_caller) worker.checks.emplace();
    take_exceptions();
    for (auto [task, end] = claim(); task < end; std::tie(task, end) = claim()) {
      for (; task < end; ++task) {
        if (!do_task(worker, task)) return;
      }
    }
    for (std::size_t step = 0; step < raised_.size(); ++step) {
      const bool is_step = step < program_.steps.size();
      raised_[step].fetch_or(is_step ? worker.runner.raised()[step] : worker.reduction_raised,
                             std::memory_order_relaxed);
    }
  }

  bool do_task(Worker& worker, std::int64_t task) {
    const std::int64_t stack = parts_ == 1 ? task : task / parts_;
    const std::int64_t bottom = stack * grid_.stack_height();
    const std::int64_t first = bottom + ((task - (stack * parts_)) * part_height_);
    const std::int64_t end = std::min(first + part_height_, bottom + grid_.stack_height());
    const std::int64_t last_of_all = (grid_.stacks() * grid_.stack_height()) - 1;
    for (std::int64_t tile = first; tile < end; ++tile) {
      const Box box = worker.next_tile == tile ? worker.next : grid_.box(tile);
      if (!may_go_on(worker, box.count)) return false;
      worker.next_tile = std::min(tile + 1, last_of_all);
      worker.next = grid_.box(worker.next_tile);
      char* values = worker.runner.run(box, worker.next);
      if (!worker.accumulators) continue;
      if (tile == first) worker.accumulators->start(box);
      worker.accumulators->fold(box, values);
      if (tile + 1 == end) hand_over(*worker.accumulators, task);
      worker.reduction_raised |= take_exceptions();
    }
    return true;
  }

  bool may_go_on(Worker& worker, std::int64_t elements) {
    worker.unchecked += elements;
    if (worker.unchecked < between_checks) return true;
    worker.unchecked = 0;
    // A signal handler may do arithmetic of its own.
    if (worker.checks && worker.checks->due()) take_exceptions();
    return !is_stopped_.load(std::memory_order_relaxed);
  }

  [[nodiscard]] std::optional<Accumulators> new_accumulators() const {
    if (!program_.reduction) return std::nullopt;
    const Reduction& reduction = *program_.reduction;
    return Accumulators(reduction, program_.values[reduction.value].item_bytes, grid_);
  }

  char* partial_of(std::int64_t task) {
    return &partial_[static_cast<std::size_t>(task) * part_bytes_];
  }

  void hand_over(Accumulators& accumulators, std::int64_t task) {
    if (parts_ == 1) return accumulators.finish();
    std::ranges::copy(accumulators.state(), partial_of(task));
  }

  void merge_parts() {
    std::optional<Accumulators> accumulators = new_accumulators();
    for (std::int64_t stack = 0; accumulators && stack < grid_.stacks(); ++stack) {
      accumulators->start(grid_.box(stack * grid_.stack_height()));
      for (std::int64_t part = 0; part < parts_; ++part) {
        accumulators->merge(partial_of((stack * parts_) + part));
      }
      accumulators->finish();
    }
    raised_.back().fetch_or(take_exceptions(), std::memory_order_relaxed);
  }

  const Program& program_;
  Grid grid_;
  Placement placement_;
  std::size_t part_bytes_;
  std::int64_t part_height_;
  std::int64_t parts_;  ///< Of each stack.
  std::int64_t tasks_;
  std::int64_t task_elements_;
  int threads_;
  std::vector<char> partial_;  ///< The accumulators of each task, if stacks have several parts.
  std::vector<std::atomic<int>> raised_;
  std::exception_ptr failure_;
  std::atomic<bool> is_stopped_{false};
  std::atomic<std::int64_t> next_task_{0};
};

}  // namespace

Outcome execute(const Program& program, const Settings& settings) {
  return Execution(program, settings).run();
}

}  // namespace shoal::tile
