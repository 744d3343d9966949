// Pools run random maps and check every result, while one of their workers is killed or stopped.
#include "support/campaign.h"

#include <csignal>
#include <thread>

#include "os/process.h"
#include "os/self.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

using Texts = std::vector<std::string>;

Texts random_items(Dice& dice) {
  const int longest = 1 << dice.below(20);
  Texts items(comm::index(1 + dice.below(std::min(5000, 4'000'000 / longest))));
  for (std::string& item : items) {
    item = std::to_string(dice.bits()) + std::string(comm::index(dice.below(longest)), 'x');
  }
  return items;
}

std::string answer_to(const std::string& item) { return item + item.substr(0, 20); }

Ints workers_of_this_process() {
  const Ints guardians = os::children_of(os::process_id());
  return guardians.empty() ? Ints() : os::children_of(guardians.front());
}

// A frozen worker is never continued.
void strike(Fault fault, Dice dice) {
  Ints workers;
  wait_for([&] { return !(workers = workers_of_this_process()).empty(); });
  const int victim = workers[dice.bits() % workers.size()];
  dice.sleep_up_to(20'000);
  kill(victim, fault == Fault::kill ? SIGKILL : SIGSTOP);
  if (fault != Fault::pause) return;
  dice.sleep_up_to(60'000);
  kill(victim, SIGCONT);
}

void suffer_in_a_pool(std::uint64_t seed) {
  Dice dice(seed);
  const Fault fault = dice.fault();
  const bool retries = dice.one_in(2);
  const Pool<std::string, std::string> pool(
      answer_to, {.processes = 1 + dice.below(5),
                  .task_timeout = os::Seconds(fault == Fault::freeze ? 0.5 : 100),
                  .retries = retries ? 100 : 0});
  std::atomic<bool> has_struck = false;
  const std::jthread striker([&, own = Dice(dice.bits())] {
    strike(fault, own);
    has_struck = true;
  });
  int failures = 0;
  for (int maps_after = 0; maps_after < 2; maps_after += has_struck ? 1 : 0) {
    const Texts items = random_items(dice);
    const auto chunksize = dice.one_in(3) ? std::optional(1 + (dice.bits() % 300)) : std::nullopt;
    try {
      EXPECT_TRUE(std::ranges::equal(pool.map(items, chunksize), items, {}, {}, answer_to));
    } catch (const WorkerError& error) {
      ++failures;
      EXPECT_THAT(error.what(), testing::HasSubstr(fault == Fault::kill ? "SIGKILL" : "timeout"));
    }
  }
  // On a loaded machine, the short timeout may catch other workers too.
  if (fault != Fault::freeze || retries) {
    EXPECT_LE(failures, fault == Fault::kill && !retries ? 1 : 0);
  }
}

TEST(Campaign, pools_neither_hang_nor_lie_when_a_worker_is_killed_or_stopped) {
  for_each_seed([](std::uint64_t seed) { alone([&] { suffer_in_a_pool(seed); }); });
}

}  // namespace
}  // namespace shoal::test
