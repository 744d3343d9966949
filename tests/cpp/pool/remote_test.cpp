#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "pool/parent/assignments.h"
#include "pool/remote/stream.h"
#include "sched/node_share.h"

namespace shoal::pool {
namespace {

using Counts = std::vector<std::uint64_t>;

TEST(Frames, ArriveWholeHoweverTheyAreCutAndNeverPassTheWindow) {
  std::mt19937_64 random(testing::UnitTest::GetInstance()->random_seed());
  std::vector<std::string> sent;
  std::vector<std::string> received;
  FrameWriter writer;
  for (std::uint64_t id = 0; id < 200; ++id) {
    const std::size_t size = random() % (std::size_t{1} << (id % 24));
    writer.write(FrameKind::blob, id, sent.emplace_back(size, static_cast<char>(id)));
  }
  FrameReader reader;
  while (writer.backlog() > 0) {
    while (const std::size_t bytes = writer.ready(1 + (random() % (2 << (random() % 18))))) {
      std::vector<std::byte> packet(bytes);
      writer.take(packet);
      reader.read(as_text<std::byte>(packet), [&](const Frame& frame) {
        EXPECT_EQ(frame.id, received.size());
        received.emplace_back(text_of(frame.contents));
      });
    }
    ASSERT_LE(reader.count() - writer.confirmed(), FrameWriter::window);
    writer.confirm(reader.count());
  }
  EXPECT_TRUE(received == sent);
}

TEST(Assignments, FindAPacksItemBehindOneThatHasComeAgain) {
  Assignments::Table tasks;
  const auto add = [&](std::uint64_t first, std::uint32_t count, std::uint64_t settled) {
    Assignments::Held held{};
    held.task.first_index = held.entry.next_index = first;
    held.task.count_and_flags = count;
    held.entry.is_pack = count > 1;
    held.settled = settled;
    return tasks.emplace(std::pair(1, first), held);
  };
  const auto pack = add(0, 64, 0b1000001);
  const auto first = add(0, 1, 0);
  const auto seventh = add(6, 1, 0);
  EXPECT_EQ(Assignments::find(tasks, 1, 40), pack);
  EXPECT_EQ(Assignments::find(tasks, 1, 0), first);
  EXPECT_EQ(Assignments::find(tasks, 1, 6), seventh);
  EXPECT_EQ(Assignments::find(tasks, 1, 64), tasks.end());
  EXPECT_EQ(Assignments::find(tasks, 2, 6), tasks.end());
}

TEST(NodeShare, WorkersFollowTheCpusAndTheFirstNodeHasOne) {
  const Counts cpus{4, 0, 64, 12};
  EXPECT_EQ(sched::divide_workers(std::nullopt, cpus), cpus);
  EXPECT_EQ(sched::divide_workers(40, cpus), (Counts{2, 0, 32, 6}));
  EXPECT_EQ(sched::divide_workers(1, cpus), (Counts{1, 0, 0, 0}));
}

TEST(NodeShare, ANodeHoldsMoreForASlowLinkAndLessOfLongOrLargeTasks) {
  const auto held = [](double seconds, double trip, std::uint64_t bytes) {
    sched::Pace pace;
    pace.record(10'000, 10'000 * seconds);
    pace.record_bytes(bytes);
    return pace.tasks_to_hold(64, trip);
  };
  EXPECT_EQ(sched::Pace().tasks_to_hold(64, 1), 64);
  EXPECT_EQ(held(10, 1e-3, 8), 64);
  EXPECT_GE(held(1e-3, 1e-3, 8), 2 * 64);
  EXPECT_GE(held(1e-3, 20e-3, 8), 21 * 64);
  EXPECT_EQ(held(1e-3, 20e-3, 1 << 30), 66);
}

TEST(NodeShare, ItemsStayOnTheFirstNodeOnlyWhileTheyEndFasterThanTheyCouldCross) {
  sched::Swiftness swiftness;
  EXPECT_FALSE(swiftness.is_too_swift(1, 0, 5));
  EXPECT_TRUE(swiftness.is_too_swift(1, 100'000, 5.02));
  EXPECT_FALSE(swiftness.is_too_swift(1, 100'010, 5.04));
  EXPECT_FALSE(swiftness.is_too_swift(2, 900'000, 5.06));
}

}  // namespace
}  // namespace shoal::pool
