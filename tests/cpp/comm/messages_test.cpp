#include <algorithm>
#include <random>
#include <thread>

#include "comm/communicator.h"
#include "support/ranks.h"
#include "support/serial.h"

namespace shoal::test {
namespace {

ON_EVERY_SPREAD(Messages);

using testing::Each;

TEST_P(Messages, every_size_arrives_intact_around_a_ring) {
  for (const int ranks : {1, 2, 5}) {
    run_ranks({.ranks = ranks}, [&](const Group& group) {
      const int left = (group.rank() + ranks - 1) % ranks;
      for (const std::size_t bytes : {0, 1, 4095, 4096, 4097, 32736, 32737, 262144, 3000001}) {
        const Bytes mine = random_elements(DType::uint8, bytes, group.rank());
        Bytes theirs(bytes);
        const Work sent = group.send_async(mine, (group.rank() + 1) % ranks);
        EXPECT_EQ(group.recv(theirs), left);
        EXPECT_TRUE(theirs == random_elements(DType::uint8, bytes, left)) << bytes;
      }
    });
  }
}

TEST_P(Messages, a_small_send_is_buffered_and_a_large_one_waits) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    Ints small(1024, group.rank() + 1);
    Ints large(1025, group.rank() + 1);
    if (group.rank() == 0) {
      group.send(small, 1);
      const Work sent = group.send_async(large, 1);
      group.barrier();
      EXPECT_FALSE(sent.done());
      group.barrier();
    } else {
      group.barrier();
      group.barrier();
      group.recv(small, 0);
      group.recv(large, 0);
    }
    EXPECT_THAT(small, Each(1));
    EXPECT_THAT(large, Each(1));
  });
}

TEST_P(Messages, order_holds_per_sender_and_tag_far_beyond_the_buffer) {
  run_ranks({.ranks = 4}, [](const Group& group) {
    constexpr int messages = 3000;
    Ints x(500);
    if (group.rank() != 0) {
      for (x[0] = 0; x[0] < messages; ++x[0]) group.send(x, 0);
      return;
    }
    Ints next(4);
    for (int count = 0; count < 3 * messages; ++count) {
      const int sender = group.recv(x);
      ASSERT_EQ(x[0], next.at(sender)++);
    }
  });
}

TEST_P(Messages, tags_may_be_received_in_any_order) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    constexpr int tags = 400;
    const auto message = [](int sender, int tag) {
      return Ints(tag * 37 % 3000, (tag * 10) + sender);
    };
    std::vector<Ints> outgoing;
    outgoing.reserve(tags);
    std::vector<Work> sends;
    for (int tag = 0; tag < tags; ++tag) {
      const Ints& data = outgoing.emplace_back(message(group.rank(), tag));
      for (int peer = 0; peer < group.size(); ++peer)
        sends.push_back(group.send_async(data, peer, tag));
    }
    for (int tag = tags - 1; tag >= 0; --tag) {
      for (int peer = 0; peer < group.size(); ++peer) {
        Ints x(message(peer, tag).size());
        EXPECT_EQ(group.recv_async(x, peer, tag).wait(), peer);
        ASSERT_EQ(x, message(peer, tag));
      }
    }
  });
}

TEST_P(Messages, they_do_not_queue_behind_collectives) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    Ints x(50000, group.rank());
    if (group.rank() == 0) {
      const Work barrier = group.barrier_async();
      group.send(x, 1);
    } else {
      group.recv(x, 0);
      group.barrier();
    }
    EXPECT_THAT(x, Each(0));
  });
}

TEST_P(Messages, background_transfers_finish_while_their_ranks_do_other_things) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    const Ints out(1000000, group.rank());
    Ints in(out.size(), -1);
    const auto received = group.recv_async(in);
    const Work sent = group.send_async(out, 1 - group.rank());
    wait_for([&] { return received.done() && sent.done(); });
    EXPECT_THAT(in, Each(1 - group.rank()));
  });
}

TEST_P(Messages, threads_of_one_rank_converse_independently) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    std::vector<std::jthread> threads;
    for (int tag = 0; tag < 4; ++tag) {
      threads.emplace_back([&group, tag] {
        Ints x(1 + (tag * 700));
        for (int turn = 0; turn < 400; ++turn) {
          if (turn % 2 == group.rank()) {
            ++x.back();
            group.send(x, 1 - group.rank(), tag);
          } else {
            group.recv(x, any_source, tag);
          }
        }
        EXPECT_EQ(x.back(), 400);
      });
    }
  });
}

TEST_P(Messages, a_message_of_another_type_is_a_mismatch) {
  for (const std::size_t count : {10, 5000}) {
    run_ranks({.ranks = 2}, [&](const Group& group) {
      const auto converse = [&] {
        std::vector<float> floats(count);
        if (group.rank() == 1) group.recv(floats, 0);
        if (group.rank() == 0) group.send(Ints(count), 1);
        group.barrier();
      };
      EXPECT_THAT(converse, throws<MismatchError>("rank 0 sent int32", "rank 1 expects float32"));
    });
  }
}

TEST_P(Messages, a_shorter_or_longer_message_is_a_mismatch) {
  for (const std::size_t count : {9, 11}) {
    run_ranks({.ranks = 2}, [&](const Group& group) {
      const auto converse = [&] {
        Ints x(10);
        if (group.rank() == 1) group.recv(x, 0);
        if (group.rank() == 0) group.send(Ints(count), 1);
        group.barrier();
      };
      EXPECT_THAT(converse, throws<MismatchError>("sent int32[" + std::to_string(count) + "]",
                                                  "expects int32[10]"));
    });
  }
}

TEST_P(Messages, a_buffer_takes_a_shorter_message_and_keeps_its_rest) {
  for (const std::size_t count : {0, 10, 100000}) {
    run_ranks({.ranks = 2}, [&](const Group& group) {
      if (group.rank() == 0) return group.send(Ints(count, 7), 1);
      Ints room(count + 3, -1);
      comm::GroupAccess::unwrap(group)->run(comm::Message{.side = comm::Message::Side::recv,
                                                          .data = Buffer(room),
                                                          .peer = 0,
                                                          .tag = 0,
                                                          .is_buffer = true});
      Ints expected(count, 7);
      expected.resize(count + 3, -1);
      EXPECT_TRUE(room == expected) << count;
    });
  }
}

}  // namespace
}  // namespace shoal::test
