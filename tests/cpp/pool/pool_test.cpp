#include <unistd.h>

#include <array>
#include <csignal>
#include <list>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "pool/parent/arena.h"
#include "pool/shared/layout.h"
#include "sched/chunks.h"
#include "sched/read_ahead.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

using namespace std::chrono_literals;
using Sizes = std::vector<std::size_t>;

Ints up_to(int count) {
  Ints numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// How often each item has started.
class Starts {
 public:
  explicit Starts(std::size_t items)
      : mapping_(os::create_memory_file("test", items), items, os::Sharing::shared) {}
  std::atomic<std::uint8_t>& operator[](int item) const {
    return reinterpret_cast<std::atomic<std::uint8_t>*>(mapping_.data())[item];
  }

 private:
  os::Mapping mapping_;
};

std::optional<std::size_t> failed_item(const std::function<void()>& call, const std::string& part) {
  try {
    call();
  } catch (const WorkerError& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr(part));
    return error.index();
  }
  return std::nullopt;
}

TEST(Chunks, start_at_one_item_grow_to_their_budget_and_shrink_at_the_end) {
  sched::AdaptiveChunks chunks;
  Sizes sizes;
  for (int turn = 0; turn < 5; ++turn) {
    sizes.push_back(chunks.next(1'000'000, 4));
    chunks.record(sizes.back(), static_cast<double>(sizes.back()) * 9.9e-6);
  }
  EXPECT_EQ(sizes, (Sizes{1, 4, 16, 50, 50}));
  EXPECT_EQ(chunks.next(80, 4), 10);
  EXPECT_EQ(chunks.next(1, 4), 1);
  chunks.record(50, 1.0);
  EXPECT_EQ(chunks.next(1'000'000, 4), 1);
}

TEST(ReadAhead, is_short_until_sizes_are_known_and_while_they_are_large) {
  sched::ReadAhead ahead;
  EXPECT_EQ(ahead.items(2, 1), 6);
  ahead.record(30);
  EXPECT_EQ(ahead.items(2, 1), 1024);
  EXPECT_EQ(ahead.items(2, 1000), 6000);
  ahead.record(100 << 20U);
  ahead.record(30);
  EXPECT_EQ(ahead.items(2, 1), 6);
}

TEST(ReadAhead, grows_for_a_quick_reader_and_shrinks_when_that_slows) {
  sched::ReadAhead ahead;
  ahead.record(30);
  ahead.note_use(0, 1.0);
  ahead.note_use(5000, 1.001);
  EXPECT_EQ(ahead.items(2, 1), 5000);
  ahead.note_use(1'000'000, 1.03);
  EXPECT_EQ(ahead.items(2, 1), 16384);
  ahead.note_use(1'000'001, 1.1);
  EXPECT_EQ(ahead.items(2, 1), 1024);
}

TEST(ReadAhead, is_stalled_while_results_lie_unused) {
  sched::ReadAhead ahead;
  ahead.note_use(0, 1.0);
  EXPECT_FALSE(ahead.is_stalled(9.0, true));
  ahead.record(30);
  EXPECT_FALSE(ahead.is_stalled(1.1, true));
  EXPECT_TRUE(ahead.is_stalled(2.0, false));
  for (int item = 0; item < 1000; ++item) ahead.record(30);
  EXPECT_FALSE(ahead.is_stalled(1.1, false));
  EXPECT_TRUE(ahead.is_stalled(1.1, true));
  ahead.note_use(1, 2.0);
  EXPECT_FALSE(ahead.is_stalled(2.0, true));
}

TEST(ReadAhead, is_full_until_its_large_results_are_used) {
  sched::ReadAhead ahead;
  for (std::uint64_t place = 10; place > 4; --place) ahead.hold(place, 8 << 20U);
  ahead.note_use(5, 1.0);
  EXPECT_TRUE(ahead.is_full(2, 1));
  EXPECT_FALSE(ahead.is_full(2, 2));
  ahead.note_use(6, 1.0);
  EXPECT_FALSE(ahead.is_full(2, 1));
}

TEST(Arena, a_full_one_cuts_a_freed_piece_into_smaller_ones_that_do_not_overlap) {
  const pool::Segment segment(pool::Settings{});
  pool::BlobStore store;
  pool::Arena arena(segment, store);
  const std::string large(4096, 'x');
  const pool::ArenaRef first = arena.put(large);
  for (std::size_t used = large.size(); used < pool::arena_bytes; used += large.size()) {
    arena.put(large);
  }
  arena.release(first);
  std::set<std::uint64_t> offsets;
  for (int piece = 0; piece < 4; ++piece) {
    const pool::ArenaRef ref = arena.put(std::string(1024, 'y'));
    EXPECT_TRUE(ref.is_stored == 0);
    offsets.insert(ref.offset - first.offset);
  }
  EXPECT_THAT(offsets, testing::ElementsAre(0, 1024, 2048, 3072));
}

TEST(Map, runs_a_lambda_over_any_items_in_other_processes) {
  alone([] {
    const std::vector<std::set<int>> sets{{1, 2}, {}, {3, 4, 5}};
    const std::string word = "x";
    EXPECT_THAT(
        shoal::map([&](const auto& set) { return word + std::to_string(set.size()); }, sets),
        testing::ElementsAre("x2", "x0", "x3"));
    EXPECT_THAT(shoal::map([](int x) { return x % 2 == 0; }, std::views::iota(0, 3)),
                testing::ElementsAre(true, false, true));
    EXPECT_THAT(shoal::map([](int) { return getpid(); }, up_to(4)),
                testing::Each(testing::Ne(getpid())));
    EXPECT_THAT(shoal::map([](int x) { return x; }, Ints{}), testing::IsEmpty());
  });
}

TEST(Pool, carries_items_and_results_of_every_size) {
  alone([] {
    const Pool<std::string, std::vector<std::string>> pool(
        [](const std::string& text) { return std::vector{text, std::string("end")}; });
    std::list<std::string> texts;
    for (const std::size_t edge : {std::size_t{16}, pool::large_bytes, pool::result_ring_bytes}) {
      for (std::size_t size = edge - std::min<std::size_t>(edge, 40); size < edge + 8; ++size) {
        texts.emplace_back(size, static_cast<char>(size));
      }
    }
    for (const auto chunksize : {std::optional<std::size_t>(), std::optional<std::size_t>(50)}) {
      const auto results = pool.map(texts, chunksize);
      EXPECT_TRUE(std::ranges::equal(results, texts, [](const auto& result, const auto& text) {
        return result == std::vector<std::string>{text, "end"};
      }));
    }
  });
}

TEST(Pool, serves_several_threads_with_more_items_than_its_queue_holds) {
  alone([] {
    struct Pair {
      int a;
      double b;
    };
    const Pool<int, Pair> pool([](int x) { return Pair{x, x / 2.0}; }, {.processes = 37});
    EXPECT_EQ(pool.size(), 37);
    std::array<std::jthread, 3> threads;
    for (int sign = -1; auto& thread : threads) {
      thread = std::jthread([&, sign] {
        const auto items =
            std::views::iota(0, 100'000) | std::views::transform([&](int x) { return x * sign; });
        EXPECT_TRUE(std::ranges::equal(pool.map(items), items, {}, &Pair::a));
      });
      ++sign;
    }
  });
}

TEST(Pool, steals_from_a_worker_that_is_stuck_in_one_item) {
  alone([] {
    constexpr int count = 100'000;
    const Shared<int> done;
    const Pool<int, int> pool(
        [&](int x) {
          // The queue goes round several times while this holds its cell and its chunk.
          if (x == 5000) wait_for([&] { return *done == count - 1; });
          ++*done;
          return x;
        },
        {.processes = 2});
    EXPECT_EQ(pool.map(up_to(count)), up_to(count));
  });
}

TEST(Pool, reports_the_first_failure_after_running_all_other_items_once) {
  const std::vector<std::pair<std::function<void()>, std::string>> faults{
      {[] { throw std::runtime_error("too odd"); }, "item 70 failed: too odd"},
      {[] { std::ignore = std::raise(SIGKILL); },
       "item 70 failed: its worker was killed by SIGKILL"},
      {[] { _exit(0); }, "exited with status 0"},
      {[] { std::this_thread::sleep_for(1h); }, "task_timeout of 1 s"},
  };
  alone([&] {
    for (const auto& [fault, message] : faults) {
      const Starts starts(1000);
      const auto function = [&](int x) {
        ++starts[x];
        if (x == 70 || x == 900) fault();
        return x;
      };
      const Pool<int, int> pool(function, {.processes = 2, .task_timeout = 1s});
      EXPECT_EQ(failed_item([&] { pool.map(up_to(1000)); }, message), 70);
      EXPECT_EQ(failed_item([&] { pool.map(up_to(1000), 300); }, message), 70);
      for (const int x : up_to(1000)) ASSERT_EQ(starts[x], 2) << x;
      EXPECT_EQ(pool.map({1, 2}), (Ints{1, 2}));
    }
  });
}

TEST(Pool, loses_nothing_when_workers_are_killed_at_any_instruction) {
  alone([] {
    constexpr int count = 300'000;
    const Starts starts(count);
    const Shared<int> victim;
    const Pool<int, int> pool(
        [&, pid = 0](int x) mutable {
          ++starts[x];
          if (pid == 0) pid = getpid();
          if (x % 16 == 0) *victim = pid;
          return x;
        },
        {.processes = 5, .retries = 1000});
    std::atomic<int> kills = 0;
    const std::jthread killer([&](const std::stop_token& stop) {
      for (std::minstd_rand random(std::random_device{}()); !stop.stop_requested();) {
        if (const int pid = victim->exchange(0); pid != 0 && kill(pid, SIGKILL) == 0) ++kills;
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
      }
    });
    int maps = 0;
    for (; kills < 300; ++maps) {
      ASSERT_EQ(
          pool.map(up_to(count), maps % 2 == 0 ? std::nullopt : std::optional<std::size_t>(999)),
          up_to(count));
    }
    int repeats = 0;
    for (const int x : up_to(count)) repeats += static_cast<std::uint8_t>(starts[x] - maps);
    EXPECT_LE(repeats, kills);
  });
}

TEST(Pool, refuses_bad_options_and_use_from_its_own_workers) {
  alone([] {
    const auto same = [](int x) { return x; };
    using Same = Pool<int, int>;
    EXPECT_THAT([&] { Same(same, {.processes = 0}); }, throws<std::invalid_argument>("at least 1"));
    EXPECT_THAT([&] { Same(same, {.retries = -1}); }, throws<std::invalid_argument>("retries"));
    const Same pool(same);
    EXPECT_THAT([&] { pool.map({1}, 0); }, throws<std::invalid_argument>("chunksize"));
    EXPECT_THAT([&] { shoal::map([&](int x) { return pool.map({x}); }, Ints{1}); },
                throws<WorkerError>("forked child"));
    const auto nested = [&](int x) { return shoal::map(same, up_to(x)); };
    EXPECT_EQ(shoal::map(nested, Ints{3}), std::vector<Ints>(1, up_to(3)));
  });
}

}  // namespace
}  // namespace shoal::test
