// The algorithms for many cores, on made-up machines.
#include "support/machines.h"

#include <set>
#include <thread>

#include "comm/coll/intra/choice.h"
#include "comm/coll/intra/crew.h"
#include "support/trial.h"

namespace shoal::test {
namespace {

using comm::Algorithm;
using comm::Operation;
using Places = std::vector<comm::Place>;

struct Machine {
  const char* name;
  Places places;
  Algorithm large_reduction;
  Algorithm large_broadcast;
};

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest gives the name.
void PrintTo(const Machine& machine, std::ostream* stream) { *stream << machine.name; }

Places repeated(std::initializer_list<std::pair<int, comm::Place>> runs) {
  Places places;
  for (const auto& [count, place] : runs) places.insert(places.end(), comm::index(count), place);
  return places;
}

Places dealt_to_two_sockets(int ranks) {
  Places places;
  for (int rank = 0; rank < ranks; ++rank) places.push_back({rank % 2, rank % 2, rank % 2});
  return places;
}

using MadeUpMachines = testing::TestWithParam<Machine>;
INSTANTIATE_TEST_SUITE_P(
    , MadeUpMachines,
    testing::Values(Machine{"two_sockets", small_machine(12), Algorithm::chain, Algorithm::relayed},
                    Machine{"one_socket", small_machine(6), Algorithm::chain, Algorithm::staged},
                    Machine{"lopsided", repeated({{1, {0, 0, 0}}, {6, {1, 1, 1}}, {2, {1, 2, 2}}}),
                            Algorithm::chain, Algorithm::relayed},
                    Machine{"back_to_the_first_socket",
                            repeated({{3, {0, 0, 0}}, {4, {1, 1, 1}}, {2, {0, 0, 0}}}),
                            Algorithm::chain, Algorithm::relayed},
                    Machine{"partly_unbound", repeated({{3, {0, 0, 0}}, {3, {}}}), Algorithm::chain,
                            Algorithm::relayed},
                    Machine{"dealt", dealt_to_two_sockets(7), Algorithm::sliced,
                            Algorithm::relayed}),
    testing::PrintToStringParamName());

TEST_P(MadeUpMachines, results_have_the_bits_of_a_serial_loop) {
  const Machine& machine = GetParam();
  const auto ranks = static_cast<int>(machine.places.size());
  run_ranks(
      {.ranks = ranks, .tuning = tiny_tuning, .places = machine.places}, [&](const Group& group) {
        constexpr std::size_t most_bytes = 4000;
        const comm::Channel& channel = comm::GroupAccess::unwrap(group)->channel();
        EXPECT_TRUE(channel.has_tree());
        EXPECT_EQ(choose(channel, Operation::all_reduce, most_bytes), machine.large_reduction);
        EXPECT_EQ(choose(channel, Operation::broadcast, most_bytes), machine.large_broadcast);
        Trial trial(group, most_bytes);
        trial.run(DType::float32, Op::sum, most_bytes / 4);
        trial.run(DType::bfloat16, Op::avg, most_bytes / 2);
        trial.run(DType::float64, Op::sum, 1);
        for (int call = 0; call < 150 && !testing::Test::HasFailure(); ++call) trial.run_any();
      });
}

TEST(Trees, each_l3_and_socket_is_a_subtree_of_bounded_width) {
  const Places places = comm::spread_over(machines::server(), 128);
  const comm::TreeShape shape(places, 8);
  std::set<int> hosts;
  for (const auto& junction : shape.junctions) {
    EXPECT_LE(junction.branches.size(), 8);
    EXPECT_TRUE(hosts.insert(junction.host).second);
  }
  for (int rank = 0; rank < 128; ++rank) {
    const auto path = shape.path_of(rank);
    ASSERT_EQ(path.size(), 3);
    EXPECT_EQ(path[0].host / 8, rank / 8);
    EXPECT_EQ(path[1].host / 64, rank / 64);
    EXPECT_EQ(path[2].host, shape.junctions.back().host);
  }
}

TEST(Places, a_rank_is_only_in_the_parts_that_hold_all_its_cpus) {
  const os::Topology machine = machines::server();
  const auto place_on = [&](std::initializer_list<std::size_t> cores) {
    os::CpuMask cpus;
    for (const std::size_t core : cores) cpus.set(comm::index(machine.cores[core].cpus.front()));
    return comm::place_of(machine, cpus);
  };
  EXPECT_EQ(place_on({0, 7}), place_on({3}));
  EXPECT_NE(place_on({7}).cache, place_on({8}).cache);
  EXPECT_EQ(place_on({7, 8}), place_on({7}).within(comm::Level::numa_node));
  EXPECT_EQ(place_on({63, 64}).socket, -1);
}

TEST(Crews, helpers_take_parts_and_every_byte_is_visited_once) {
  comm::Crew crew;
  crew.hire(tiny_tuning, 1 << 20);
  std::vector<int> visits(1000);
  std::atomic<bool> was_helped{false};
  const auto caller = std::this_thread::get_id();
  int rounds = 0;
  for (; !was_helped; ++rounds) {
    crew.share({0, visits.size()}, [&](comm::Range part) {
      for (std::size_t at = part.offset; at < part.end(); ++at) ++visits[at];
      if (std::this_thread::get_id() != caller) was_helped = true;
      std::this_thread::yield();
    });
  }
  EXPECT_THAT(visits, testing::Each(rounds));
}

}  // namespace
}  // namespace shoal::test
