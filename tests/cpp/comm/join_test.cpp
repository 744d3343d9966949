#include "comm/shm/fd_exchange.h"
#include "os/self.h"
#include "os/socket.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

TEST(Join, a_rank_that_never_arrives_is_named_by_all_that_did) {
  for (const int absent : {0, 2}) {
    const std::string key = unique_key();
    run_processes(4, [&](int rank) {
      if (rank == absent) return;
      // A guest times out first, and must not blame its host.
      const comm::Timeouts brief{.timeout = os::Seconds(rank == 0 ? 100 : 1.5)};
      const auto join = [&] {
        comm::join({.key = key, .rank = rank, .size = 4, .timeouts = brief});
      };
      EXPECT_THAT(join, throws<TimeoutError>("joining",
                                             "waiting for rank " + std::to_string(absent) + "."));
    });
  }
}

TEST(Join, ranks_that_disagree_on_the_size_are_refused) {
  const std::string key = unique_key();
  run_processes(2, [&](int rank) {
    EXPECT_THAT([&] { comm::join({.key = key, .rank = rank, .size = 2 + rank}); },
                throws<MismatchError>("rank 1 expects 3 ranks, but rank 0 expects 2"));
  });
}

TEST(Join, two_processes_that_claim_one_rank_are_refused) {
  const std::string key = unique_key();
  run_processes(3, [&](int process) {
    EXPECT_THAT([&] { comm::join({.key = key, .rank = std::min(process, 1), .size = 3}); },
                throws<MismatchError>("both claim rank 1"));
  });
}

TEST(Join, an_impossible_size_is_refused_with_the_limit) {
  EXPECT_THAT([] { comm::join({.key = "", .size = 100000}); },
              throws<std::invalid_argument>("1024"));
}

TEST(Join, silent_and_garbled_connections_do_not_disturb_a_handover) {
  const std::string name = comm::name_from(os::random_bits());
  const auto watch = [](os::Seconds /*waited*/) {};
  run_processes(2, [&](int process) {
    if (process == 0) {
      const auto admit = [](const comm::Guest& /*guest*/) { return std::optional<std::string>(); };
      EXPECT_FALSE(
          comm::hand_out(os::listen_on(name), os::create_memory_file("test", 1), 1, admit, watch));
      return;
    }
    std::vector<os::Fd> strays(4);
    for (os::Fd& stray : strays)
      wait_for([&] { return static_cast<bool>(stray = os::connect_to(name)); });
    os::send_packet(strays[0], std::vector<std::byte>(32));
    os::send_packet(strays[1], std::vector<std::byte>(5000), os::create_memory_file("test", 1));
    strays[2] = {};
    EXPECT_TRUE(comm::fetch(name, 1, 2, watch));
  });
}

}  // namespace
}  // namespace shoal::test
