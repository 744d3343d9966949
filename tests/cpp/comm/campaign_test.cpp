// Ranks make random calls and check every result, until one of them is killed or stopped.
#include "support/campaign.h"

#include <algorithm>
#include <csignal>
#include <numeric>

#include "comm/subgroups.h"
#include "support/trial.h"

namespace shoal::test {
namespace {

// One rank's part. All ranks make the same draws.
class RandomCalls {
 public:
  RandomCalls(const Group& world, std::uint64_t seed, std::size_t most_bytes)
      : world_(world),
        group_(world),
        dice_(seed),
        most_bytes_(most_bytes),
        trial_(world, most_bytes, dice_.bits()) {}

  void step(bool may_split) {
    if (may_split && dice_.one_in(12)) regroup();
    Dice own(dice_.bits());
    const std::size_t count = own.bits() % (most_bytes_ / sizeof(int));
    switch (own.below(10)) {
      case 0:
        return pass_around(count);
      case 1:
        return overlap(count);
      case 2:
        return share(count, own.below(group_.size()));
      case 3:
        return average_gradients(count);
      case 4:
        return pass_shared(count, own.one_in(2));
      default:
        return trial_.run_any();
    }
  }

 private:
  void regroup() {
    Ints colors(comm::index(world_.size()));
    for (int& color : colors) color = dice_.below(2);
    const std::uint64_t seed = dice_.bits();
    group_ = dice_.one_in(2) ? world_ : world_.split(colors[comm::index(world_.rank())]);
    trial_ = Trial(group_, most_bytes_, seed);
  }

  [[nodiscard]] int rank_sum() const { return group_.size() * (group_.size() - 1) / 2; }

  template <class Range, class T>
  static void expect_all(const Range& values, T value) {
    EXPECT_EQ(std::ranges::count(values, value), std::ssize(values));
  }

  void pass_around(std::size_t count) const {
    const int left = (group_.rank() + group_.size() - 1) % group_.size();
    const Ints out(count, group_.rank());
    Ints in(count, -1);
    const Work sent = group_.send_async(out, (group_.rank() + 1) % group_.size());
    group_.recv(in, left);
    expect_all(in, left);
    sent.wait();
  }

  // One end of each message lies in a shared array, so it is copied once.
  void pass_shared(std::size_t count, bool is_sent) const {
    const int left = (group_.rank() + group_.size() - 1) % group_.size();
    const auto shared = group_.empty<int>(40'000 + count);
    Ints own(shared.size());
    const std::span<int> out = is_sent ? std::span<int>(shared) : own;
    const std::span<int> in = is_sent ? own : std::span<int>(shared);
    std::ranges::fill(out, group_.rank() + 1);
    group_.sendrecv(out, (group_.rank() + 1) % group_.size(), in, left);
    expect_all(in, left + 1);
  }

  void overlap(std::size_t count) const {
    Ints sums(count, group_.rank());
    Ints maxima(count / 7, world_.rank());
    const Work summing = group_.all_reduce_async(sums);
    const Work comparing = world_.all_reduce_async(maxima, Op::max);
    EXPECT_EQ(group_.broadcast_object(std::to_string(group_.rank())), "0");
    comparing.wait();
    expect_all(maxima, world_.size() - 1);
    summing.wait();
    expect_all(sums, rank_sum());
  }

  void share(std::size_t count, int root) const {
    expect_all(group_.share(Ints(count, group_.rank() + 1), root), root + 1);
  }

  void average_gradients(std::size_t count) const {
    const GradSync sync(std::vector(3, std::vector<double>(count / 4)), group_,
                        {.bucket_bytes = most_bytes_ / 3});
    for (std::size_t index = sync.size(); index-- > 0;) {
      std::ranges::fill(sync.grad<double>(index), group_.rank() * group_.size());
      sync.ready(index);
    }
    sync.wait();
    for (std::size_t index = 0; index < sync.size(); ++index) {
      expect_all(sync.grad<double>(index), rank_sum());
    }
  }

  Group world_;
  Group group_;
  Dice dice_;
  std::size_t most_bytes_;
  Trial trial_;
};

class Episode {
 public:
  explicit Episode(std::uint64_t seed) : dice_(seed) {
    job_.ranks = 2 + dice_.below(5);
    job_.spread = dice_.one_in(4) ? static_cast<Spread>(1 + dice_.below(3)) : Spread::one_node;
    if (dice_.one_in(2)) job_.tuning = tiny_tuning;
    if (dice_.one_in(4)) {  // Trees, chains and relays.
      job_.ranks = 9 + dice_.below(2);
      job_.spread = Spread::one_node;
      job_.tuning = tiny_tuning;
      job_.places = small_machine(job_.ranks);
    }
    victim_ = dice_.below(job_.ranks);
    if (fault_ == Fault::kill) job_.doomed = {victim_};
  }

  void run() {
    run_processes(2, [&](int process) {
      if (process == 0) return strike();
      run_ranks(job_, [&](const Group& world) { take_part(world); });
    });
    // The others may first hear of a survivor that has given up.
    if (fault_ == Fault::kill && !splits_) {
      EXPECT_TRUE(*was_named_);
    }
  }

 private:
  void strike() {
    wait_for([&] { return *started_ == job_.ranks; });
    dice_.sleep_up_to(20'000);
    kill(*victim_pid_, fault_ == Fault::kill ? SIGKILL : SIGSTOP);
    if (fault_ == Fault::kill) return;
    dice_.sleep_up_to(60'000);
    if (fault_ == Fault::freeze) wait_for([&] { return *ended_ >= job_.ranks - 1; });
    kill(*victim_pid_, SIGCONT);
    *has_continued_ = true;
  }

  void take_part(const Group& joined) {
    if (joined.rank() == victim_) *victim_pid_ = os::process_id();
    ++*started_;
    try {
      const Group world = fault_ == Fault::freeze ? impatient(joined) : joined;
      RandomCalls calls(world, dice_.bits(), job_.tuning ? 20'000 : 400'000);
      do {
        for (int step = 0; step < 4; ++step) calls.step(splits_);
      } while (!world.broadcast_object(fault_ == Fault::pause && has_continued_->load()));
    } catch (const PeerError& error) {
      EXPECT_NE(fault_, Fault::pause) << error.what();
      if (error.rank() == victim_) *was_named_ = true;
    } catch (const TimeoutError& error) {
      EXPECT_EQ(fault_, Fault::freeze) << error.what();
    }
    ++*ended_;
  }

  static Group impatient(const Group& group) {
    Ints all(comm::index(group.size()));
    std::iota(all.begin(), all.end(), 0);
    return comm::GroupAccess::wrap(comm::subgroup(*comm::GroupAccess::unwrap(group), all,
                                                  "impatient", {.timeout = os::Seconds(0.3)}));
  }

  Dice dice_;
  Fault fault_ = dice_.fault();
  Job job_{.timeouts = {.timeout = os::Seconds(30)}};
  bool splits_ = !dice_.one_in(3);
  int victim_;
  Shared<bool> was_named_;
  Shared<int> started_;
  Shared<int> ended_;
  Shared<int> victim_pid_;
  Shared<bool> has_continued_;
};

TEST(Campaign, groups_neither_hang_nor_lie_when_a_rank_is_killed_or_stopped) {
  for_each_seed([](std::uint64_t seed) { Episode(seed).run(); });
}

}  // namespace
}  // namespace shoal::test
