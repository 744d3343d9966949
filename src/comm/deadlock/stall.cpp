#include "comm/deadlock/stall.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <unordered_map>

#include "os/self.h"
#include "os/text.h"
#include "os/threads.h"

namespace shoal::comm {

struct Stall::Entry {
  int thread;
  bool is_in_parallel_region;
  std::uint64_t first_epoch = 0;
  int checks = 0;  ///< Since the last report.
  std::optional<Wait> wait{};
};

namespace {

using Threads = WaitReport::Threads;

constexpr os::Seconds long_wait{0.25};

// At least two, so that a whole look lies between two reports.
constexpr int checks_per_round = 4;

// What a process needs to know of its threads for one report.
struct Census {
  std::uint64_t epoch;
  std::vector<int> blocked;
  bool is_needed;  ///< Looking at all threads is slow, so it waits until there is a cycle.
  std::optional<std::string> actor{};
  bool shoal_is_busy = false;

  // With no lock held. Threads may leave work to shoal's own as they end, so those come last.
  void take() {
    if (is_needed && !actor) actor = os::find_other_actor(blocked);
    shoal_is_busy = std::ranges::any_of(os::own_threads(), [&](const os::OwnThread& thread) {
      return thread.has_work && std::ranges::count(blocked, thread.id) == 0;
    });
  }
};

// This process's long waits. os::process_mutex() guards it.
class Stalls {
 public:
  // Never destroyed: threads may still wait while the program exits. A forked child has neither
  // the threads nor the groups, and starts anew.
  static Stalls& get() {
    static Stalls* stalls = nullptr;
    if (stalls == nullptr || stalls->fork_generation_ != os::fork_generation()) {
      stalls = new Stalls(stalls);
    }
    return *stalls;
  }

  std::vector<const Noticeboard*>& groups() { return groups_; }
  [[nodiscard]] const std::string& suspicion() const { return suspicion_; }

  Stall::Entry* add(Stall::Entry entry) {
    begin_epoch();
    entry.first_epoch = epoch_;
    return &entries_.emplace_back(std::move(entry));
  }

  void remove(const Stall::Entry* entry) {
    entries_.remove_if([&](const Stall::Entry& each) { return &each == entry; });
    begin_epoch();
  }

  /// If a report is due.
  [[nodiscard]] std::optional<Census> begin_round() const {
    if (!is_round_due()) return std::nullopt;
    Census census{.epoch = epoch_, .blocked = {}, .is_needed = is_on_cycle_};
    for (const Stall::Entry& entry : entries_) {
      census.blocked.push_back(entry.thread);
      if (entry.is_in_parallel_region) census.actor = "a thread of its parallel region";
    }
    return census;
  }

  /// Returns a warning to print, if one is due.
  std::optional<std::string> end_round(const Census& census) {
    if (census.epoch != epoch_ || !is_round_due()) return std::nullopt;
    for (Stall::Entry& entry : entries_) entry.checks = 0;
    if (!census.shoal_is_busy) {
      post(census);
      return judge();
    }
    begin_epoch();
    return std::nullopt;
  }

  std::optional<std::string> verdict_on(const Stall::Entry& entry) {
    for (const Noticeboard* group : groups_) {
      // Acquire: pairs with the release in condemn().
      const auto mark = group->of_rank[group->own].mark.load(std::memory_order_acquire);
      if (group->epoch_in(mark) <= deadlocked_epoch_) continue;
      std::string verdict = group->author_of(mark).verdict.read();
      if (verdict.empty()) continue;
      verdict_ = std::move(verdict);
      deadlocked_epoch_ = group->epoch_in(mark);
    }
    return entry.first_epoch <= deadlocked_epoch_ ? std::optional(verdict_) : std::nullopt;
  }

 private:
  struct Place {
    const Noticeboard* group;
    std::size_t local_rank;
  };
  using Places = std::unordered_map<int, Place>;

  explicit Stalls(const Stalls* parents) : parents_(parents) {}

  [[nodiscard]] bool is_round_due() const {
    return std::ranges::all_of(entries_,
                               [](auto& each) { return each.checks >= checks_per_round; });
  }

  void post_everywhere(Notice Notices::* notice, std::string_view text) const {
    for (const Noticeboard* group : groups_) (group->of_rank[group->own].*notice).post(text);
  }

  void begin_epoch() {
    ++epoch_;
    is_on_cycle_ = false;
    suspicion_.clear();
    if (std::exchange(is_posted_, false)) post_everywhere(&Notices::report, {});
  }

  void post(const Census& census) {
    WaitReport report{.epoch = epoch_, .round = ++round_, .actor = census.actor.value_or("")};
    if (census.is_needed)
      report.threads = census.actor ? Threads::others_may_act : Threads::all_wait;
    for (const Stall::Entry& entry : entries_) {
      if (entry.wait) report.waits.push_back(*entry.wait);
    }
    post_everywhere(&Notices::report, report.encode());
    is_posted_ = true;
  }

  // Where each process posts.
  [[nodiscard]] Places find_places() const {
    Places places;
    for (const Noticeboard* group : groups_) {
      for (std::size_t local_rank = 0; local_rank < group->of_rank.size(); ++local_rank) {
        if (const int pid = group->pid_of(local_rank); pid != 0)
          places.emplace(pid, Place{group, local_rank});
      }
    }
    return places;
  }

  std::optional<std::string> judge() {
    const int pid = os::process_id();
    const Places places = find_places();
    const WaitReports cycle =
        find_cycle(pid, gather_reports(pid, [&](int other) {
                     const auto found = places.find(other);
                     if (found == places.end()) return std::optional<WaitReport>();
                     return WaitReport::decode(
                         found->second.group->of_rank[found->second.local_rank].report.read());
                   }));
    // It stays set: a report that is being rewritten hides the cycle for a moment.
    is_on_cycle_ = is_on_cycle_ || !cycle.empty();
    if (!watch_.confirms(cycle) || ends_by_timeout(cycle)) return std::nullopt;

    WaitReports certain = cycle;
    std::erase_if(certain, [](auto& entry) { return entry.second.threads != Threads::all_wait; });
    certain = find_cycle(pid, std::move(certain));
    if (certain.empty()) return suspect(cycle);
    condemn(certain, places);
    return std::nullopt;
  }

  void condemn(const WaitReports& cycle, const Places& places) const {
    post_everywhere(&Notices::verdict,
                    "deadlock: these ranks wait for each other.\n" + describe_cycle(cycle));
    for (const auto& [pid, report] : cycle) {
      const auto [group, local_rank] = places.at(pid);
      // Release: pairs with the acquire in verdict_on(), which then reads the verdict.
      group->of_rank[local_rank].mark.store(group->mark(report.epoch), std::memory_order_release);
    }
  }

  // Threads that listen for messages are often on a cycle. The same one is reported only once.
  std::optional<std::string> suspect(const WaitReports& cycle) {
    const auto doubtful = std::ranges::find(cycle, Threads::others_may_act,
                                            [](auto& entry) { return entry.second.threads; });
    if (doubtful == cycle.end()) return std::nullopt;
    const std::string waits = describe_cycle(cycle);
    suspicion_ = fmt::format(
        "these ranks wait for each other, which is a deadlock unless process {} ends a wait "
        "through {}.\n{}",
        doubtful->first, doubtful->second.actor, waits);
    const bool speaks = cycle.begin()->first == os::process_id();
    return speaks && warned_.insert(os::stable_hash(waits)).second
               ? std::optional("warning: " + suspicion_)
               : std::nullopt;
  }

  [[maybe_unused]] const Stalls* parents_;  ///< A wait that was forked may still point into it.
  std::uint32_t fork_generation_ = os::fork_generation();
  std::vector<const Noticeboard*> groups_;
  std::list<Stall::Entry> entries_;
  std::uint64_t epoch_ = 0;
  std::uint64_t round_ = 0;
  bool is_posted_ = false;
  bool is_on_cycle_ = false;
  CycleWatch watch_;
  std::string suspicion_;
  std::set<std::uint64_t> warned_;
  std::uint64_t deadlocked_epoch_ = 0;
  std::string verdict_;
};

}  // namespace

DeadlockScope::DeadlockScope(Noticeboard board) : board_(std::move(board)) {
  const std::scoped_lock lock(os::process_mutex());
  Stalls::get().groups().push_back(&board_);
}

DeadlockScope::~DeadlockScope() {
  const std::scoped_lock lock(os::process_mutex());
  std::erase(Stalls::get().groups(), &board_);
}

std::optional<std::string> Stall::check(os::Seconds waited, os::FunctionRef<Wait()> describe) {
  return waited < long_wait ? std::nullopt : update(describe());
}

void Stall::check_passively(os::Seconds waited) {
  if (waited >= long_wait) update(std::nullopt);
}

std::optional<std::string> Stall::update(std::optional<Wait> wait) {
  const bool is_programs = !os::on_own_thread();
  const bool is_parallel = entry_ == nullptr && is_programs && os::in_parallel_region();
  std::unique_lock lock(os::process_mutex());
  Stalls& stalls = Stalls::get();
  if (entry_ == nullptr) entry_ = stalls.add({os::thread_id(), is_parallel});
  entry_->wait = std::move(wait);
  ++entry_->checks;
  std::optional<std::string> warning;
  if (auto census = is_programs ? stalls.begin_round() : std::nullopt) {
    lock.unlock();
    census->take();
    lock.lock();
    warning = stalls.end_round(*census);
  }
  auto verdict = stalls.verdict_on(*entry_);
  lock.unlock();
  if (warning) os::warn(*warning);
  return verdict;
}

void Stall::remove() noexcept {
  const std::scoped_lock lock(os::process_mutex());
  Stalls::get().remove(std::exchange(entry_, nullptr));
}

std::string suspected_deadlock() {
  const std::scoped_lock lock(os::process_mutex());
  return Stalls::get().suspicion();
}

}  // namespace shoal::comm
