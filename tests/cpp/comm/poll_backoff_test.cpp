#include "comm/net/poll_backoff.h"

#include <gtest/gtest.h>

namespace shoal::comm {
namespace {

// A background thread's polls, on a clock of its own.
class Poller {
 public:
  /// Polls for 20 ms, while something arrives `every` so often. Returns the number of polls.
  int follow(os::Seconds every) {
    int polls = 0;
    auto arrival = now_ + every;
    for (const auto end = now_ + std::chrono::milliseconds(20); now_ < end; ++polls) {
      for (; arrival <= now_; arrival += every) backoff_.note_move(now_);
      now_ += std::chrono::ceil<os::Clock::duration>(backoff_.in_background(now_));
    }
    return polls;
  }

  double nap() { return backoff_.in_background(now_).count(); }
  void begin_call() { backoff_.note_new_call(); }

 private:
  os::Clock::time_point now_;
  PollBackoff backoff_{now_};
};

TEST(PollBackoff, ASlowLinkIsPolledAboutOncePerArrival) {
  const int polls = Poller().follow(os::Seconds(400e-6));
  EXPECT_GE(polls, 50);
  EXPECT_LE(polls, 75);
}

TEST(PollBackoff, TheyShrinkAgainWhenEveryPollFindsSomething) {
  Poller poller;
  poller.follow(os::Seconds(2e-3));
  EXPECT_GE(poller.nap(), 400e-6);
  poller.follow(os::Seconds(10e-6));
  EXPECT_GE(poller.follow(os::Seconds(10e-6)), 390);
}

TEST(PollBackoff, ACallDoesNotInheritTheLastOnesPace) {
  Poller poller;
  poller.follow(os::Seconds(500e-6));
  poller.begin_call();
  EXPECT_LE(poller.nap(), 150e-6);
}

}  // namespace
}  // namespace shoal::comm
