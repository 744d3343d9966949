#include "grad/engine.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "comm/objects.h"
#include "comm/subgroups.h"
#include "os/memory.h"
#include "os/self.h"
#include "trace/recorder.h"

namespace shoal::grad {
namespace {

using comm::Call;
using comm::Operation;

// After a turn without a slice, the ranks have filled different buckets. A rank cannot see the
// others' news, so it asks again after this long.
constexpr os::Seconds retry_time{1e-3};

// A caller that is silent for this long may be blocked on a peer, which in turn may need a gradient
// that this rank has marked. The background thread then takes turns, whatever the plan.
constexpr os::Seconds silence{0.1};

std::atomic<std::int32_t> engines_made{0};

template <class Undo>
class AtExit {
 public:
  explicit AtExit(Undo undo) : undo_(std::move(undo)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { undo_(); }

 private:
  Undo undo_;
};

// All callers are blocked, and no slice can go. A rank that lacks an awaited gradient says so.
void fail_with_deadlock(comm::Communicator& group, const Report& own, const Report& joint) {
  const std::size_t wanted = joint.awaited().front();
  group.run({.operation = Operation::wait}, [&](comm::Collectives& all) {
    if (own.marked(wanted)) return all.barrier();
    all.channel().fail(
        comm::FailureKind::mismatch, group.rank(),
        fmt::format("rank {} waits for gradient {} and has not marked gradient {}, for "
                    "which another rank waits.\nRanks may mark gradients in any order, but "
                    "none can wait for a gradient that another marks only after its wait.",
                    group.rank(), own.awaited().front(), wanted));
  });
}

// A model that is sharded before its first step never touches them.
std::shared_ptr<void> own_gradients(comm::Communicator& group, std::uint64_t bytes) {
  return comm::empty_array(group, DType::uint8, {&bytes, 1}, comm::Users::ranks,
                           comm::Backing::on_first_use);
}

}  // namespace

std::shared_ptr<Engine> Engine::create(comm::Communicator& parent,
                                       std::span<const Parameter> params,
                                       const GradOptions& options, std::shared_ptr<void> shares) {
  Layout layout(check_parameters(params, options));
  auto group = comm::duplicate(parent, Operation::grad_sync);
  compare_parameters(*group, params, options);
  return {new Engine(std::move(group), std::move(layout), options, std::move(shares)),
          [](Engine* engine) {
            if (!engine->group_->in_forked_child()) delete engine;  // A child lacks the thread.
          }};
}

Engine::Engine(std::shared_ptr<comm::Communicator> group, Layout layout, const GradOptions& options,
               std::shared_ptr<void> shares)
    : group_(std::move(group)),
      layout_(std::move(layout)),
      op_(shares ? Op::sum : Op::avg),
      memory_(shares ? std::move(shares) : own_gradients(*group_, layout_.bytes)),
      order_(options.order),
      number_(engines_made.fetch_add(1, std::memory_order_relaxed)),
      tuner_(layout_.bytes, options.bucket_bytes),
      plan_(tuner_.next()),
      agenda_(layout_, plan_.bucket_bytes, order_) {
  describe_plan(current_);
  last_ = current_;
  thread_ = os::start_thread(
      "shoal-gradients", [this] { work(); }, [this] { return has_background_work(); });
}

Engine::~Engine() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  group_->leave();
  thread_.join();
}

Buffer Engine::gradient(std::size_t index) const {
  check_index("grad", index);
  const auto& [dtype, place] = layout_.gradients[index];
  return {static_cast<std::byte*>(memory_.get()) + place.offset,
          place.bytes / kernels::size_of(dtype), dtype};
}

Engine::Lock Engine::enter() const {
  group_->check_process();
  Lock lock(mutex_);
  if (wait_) throw Error("a GradSync was used during a wait of its own, by a thread or a handler.");
  return lock;
}

// If a signal handler forks meanwhile, the child's mutex may be held by a thread that it lacks.
void Engine::unlocked(Lock& lock, os::FunctionRef<void()> body) const {
  lock.unlock();
  const AtExit relock([&] {
    if (!group_->in_forked_child()) lock.lock();
  });
  body();
}

const std::shared_ptr<void>& Engine::spare() {
  const Lock lock = enter();
  if (!spare_) {
    const auto mapping = std::make_shared<os::Mapping>(std::max<std::size_t>(layout_.bytes, 1));
    spare_ = {mapping, mapping->data()};
  }
  return spare_;
}

void Engine::use_spare(bool is_used) {
  if (is_used) std::ignore = spare();
  const Lock lock = enter();
  uses_spare_ = is_used;
}

void Engine::meet(comm::Communicator& parent, int kind, bool early) {
  const comm::Signature call{.operation = Operation::backward, .root = kind, .count = group_->id()};
  const auto barrier = [](comm::Collectives& all) { all.barrier(); };
  const Lock lock = enter();
  if (early) {
    meeting_ = [pending = std::shared_ptr(parent.submit(call, barrier))] { pending->wait(); };
  } else {
    meeting_ = [group = parent.shared_from_this(), call, barrier] { group->run(call, barrier); };
  }
}

void Engine::check_index(std::string_view called, std::size_t index) const {
  if (index < size()) return;
  throw std::invalid_argument(fmt::format("{}: there is no gradient {}; there are {}, from 0.",
                                          called, static_cast<std::int64_t>(index), size()));
}

void Engine::check_marked(std::size_t index) const {
  if (agenda_.own().marked(index)) return;
  throw std::invalid_argument(
      fmt::format("wait: gradient {0} was not marked in this step. Call ready({0}) first.", index));
}

void Engine::ready(std::size_t index) {
  check_index("ready", index);
  Lock lock = enter();
  if (agenda_.own().marked(index)) {
    throw std::invalid_argument(fmt::format(
        "ready: gradient {} was marked twice in one step. A step ends with wait().", index));
  }
  ++calls_;
  if (agenda_.marked_count() == 0) step_start_ = os::Clock::now();
  const bool starts = agenda_.mark(index) && plan_.background;
  lock.unlock();
  if (starts) has_work_.notify_one();
}

void Engine::wait(std::size_t index) {
  check_index("wait", index);
  Lock lock = enter();
  check_marked(index);
  block(lock, index);
}

void Engine::end_step() {
  Lock lock = enter();
  for (std::size_t index = 0; index < size(); ++index) check_marked(index);
  if (agenda_.done_count() == size() && !meeting_) trace_caller(trace::Kind::compute);
  block(lock, std::nullopt);

  // The first step pays for page faults and cold code, which says nothing about its plan.
  if (!tuner_.settled() && last_.steps > 0) {
    const os::Seconds step = os::Clock::now() - step_start_;
    unshared_timing_ = {plan_, {step.count(), current_.waiting.count()}};
  }
  current_.steps = last_.steps + 1;
  std::swap(last_, current_);
  const Plan previous = std::exchange(plan_, tuner_.next());
  if (plan_.bucket_bytes == previous.bucket_bytes) {
    agenda_.restart();
  } else {
    agenda_ = Agenda(layout_, plan_.bucket_bytes, order_);
  }
  describe_plan(current_);
}

void Engine::describe_plan(GradStats& stats) const {
  stats = {.bucket_bytes = plan_.bucket_bytes,
           .background = plan_.background,
           .settled = tuner_.settled()};
}

GradStats Engine::stats() const {
  group_->check_process();
  const Lock lock(mutex_);
  GradStats stats = last_;
  stats.buckets = make_buckets(layout_, stats.bucket_bytes);
  return stats;
}

void Engine::block(Lock& lock, std::optional<std::size_t> index) {
  const auto is_done = [&] {
    return index ? agenda_.done(*index) : agenda_.done_count() == size();
  };
  if (is_done() && !meeting_) return;
  trace_caller(trace::Kind::compute);
  wait_ = Wait{index};
  const AtExit end_wait([&] {
    if (!lock) return;
    trace_caller(trace::Kind::blocked);
    current_.waiting = time_waited();
    wait_.reset();
    ++calls_;
    if (plan_.background && agenda_.has_offer()) has_work_.notify_one();
  });
  if (meeting_) {
    unlocked(lock, meeting_);
    meeting_ = nullptr;
  }
  while (!is_done()) {
    if (driving_) {
      const std::uint64_t seen = changes_.load(std::memory_order_relaxed);
      const auto has_changed = [&] { return changes_.load(std::memory_order_relaxed) != seen; };
      // The driver's collectives watch the peers and the deadline.
      unlocked(lock, [&] {
        comm::Stall stall;
        os::wait_until(changed_, has_changed,
                       [&](os::Seconds waited) { stall.check_passively(waited); });
      });
    } else {
      drive(lock, [&](bool /*moved*/) {
        return !is_done() || (!plan_.background && agenda_.has_next());
      });
    }
  }
}

// Takes turns for as long as `go_on` says, which is told whether the last one moved a slice.
void Engine::drive(Lock& lock, os::FunctionRef<bool(bool)> go_on) {
  driving_ = true;
  caller_drives_ = !os::on_own_thread();
  const AtExit step_down([&] {
    driving_ = false;
    announce();
  });
  while (go_on(take_turn(lock))) {
  }
}

bool Engine::take_turn(Lock& lock) {
  if (const auto last = std::exchange(unshared_timing_, std::nullopt)) {
    share_timing(lock, last->first, last->second);
  }
  if (agenda_.needs_reports()) agree(lock);
  if (!agenda_.has_next()) return false;
  reduce(lock, agenda_.next());
  return true;
}

// This waits for the next step's first turn, so that ending a step needs nothing from the peers.
// The shortest times are those of the rank that came last, and hold no waiting for the others.
void Engine::share_timing(Lock& lock, Plan plan, Timing timing) {
  const Call call(Operation::all_reduce, {}, {&timing, 2, DType::float64}, 0, Op::min);
  unlocked(lock, [&] { group_->run(call); });
  tuner_.record(plan, timing);
}

void Engine::agree(Lock& lock) {
  Report own = agenda_.own();
  // A caller whose gradient is done may not have woken yet.
  if (wait_ && !(wait_->index && agenda_.done(*wait_->index))) own.block(wait_->index);
  Report joint = own;
  const Call call(Operation::all_reduce, {}, Buffer(joint.words()), 0, Op::band);
  unlocked(lock, [&] { group_->run(call); });
  agenda_.learn(joint);
  if (joint.all_blocked() && !agenda_.has_next()) {
    unlocked(lock, [&] { fail_with_deadlock(*group_, own, joint); });
  }
}

void Engine::reduce(Lock& lock, const Slice& slice) {
  void* const memory = uses_spare_ ? spare_.get() : memory_.get();
  const comm::View data(static_cast<std::byte*>(memory) + slice.place.offset,
                        slice.place.bytes / kernels::size_of(slice.dtype), slice.dtype);
  const auto start = os::Clock::now();
  const os::Seconds waited_before = time_waited();
  unlocked(lock, [&] { group_->run(Call(Operation::all_reduce, {}, data, 0, op_)); });
  const os::Seconds exposed = time_waited() - waited_before;
  const os::Seconds taken = os::Clock::now() - start;
  current_.communication += taken;
  if (!wait_ || wait_->since > start) current_.hidden += taken - exposed;
  if (trace::is_on()) {
    const os::Seconds since = start.time_since_epoch();
    trace::record({.kind = trace::Kind::bucket,
                   .owner = number_,
                   .start = since.count(),
                   .end = (since + taken).count(),
                   .numbers = {last_.steps, slice.bucket, slice.place.bytes}});
  }
  current_.order.push_back(slice.bucket);
  agenda_.finish(slice);
  announce();
}

// Says what the caller has done since the last time.
void Engine::trace_caller(trace::Kind kind) {
  const double since = std::exchange(traced_until_, os::now());
  if (!trace::is_on()) return;
  trace::record({.kind = kind,
                 .owner = number_,
                 .start = since,
                 .end = traced_until_,
                 .numbers = {last_.steps}});
}

os::Seconds Engine::time_waited() const {
  return current_.waiting + (wait_ ? os::Seconds(os::Clock::now() - wait_->since) : os::Seconds());
}

// Relaxed: the waiter takes the mutex before it reads anything.
void Engine::announce() {
  changes_.fetch_add(1, std::memory_order_relaxed);
  changed_.ring();
}

bool Engine::has_background_work() const {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock) return true;
  return driving_ ? !caller_drives_ : agenda_.done_count() < agenda_.marked_count();
}

void Engine::work() {
  Lock lock(mutex_);
  const auto is_due = [&] { return !driving_ && plan_.background && agenda_.has_offer(); };
  try {
    while (!stopping_) {
      const std::uint64_t calls = calls_;
      has_work_.wait_for(lock, silence, [&] { return stopping_ || is_due(); });
      const bool is_overdue =
          !driving_ && calls == calls_ && agenda_.done_count() < agenda_.marked_count();
      if (stopping_ || !(is_due() || is_overdue)) continue;
      bool stalled = false;
      drive(lock, [&](bool moved) {
        stalled = !moved;
        return moved && !stopping_ && agenda_.has_offer();
      });
      if (stalled) has_work_.wait_for(lock, retry_time);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next wait drives, and meets the cause.
  }
}

}  // namespace shoal::grad
