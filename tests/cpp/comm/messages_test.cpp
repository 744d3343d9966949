#include <algorithm>
#include <numeric>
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

void swap_in_order(const Group& pair, std::span<int> out, std::span<int> in, unsigned order) {
  const int other = 1 - pair.rank();
  if (order == 0) {
    pair.sendrecv(out, other, in, other);
  } else if (order == 1) {  // The message comes before its receive.
    const Work sent = pair.send_async(out, other);
    pair.sendrecv(Ints(), other, std::span<int>(), other, 1);
    pair.recv(in, other);
  } else {
    if (pair.rank() == 0) pair.send(out, other);
    pair.recv(in, other);
    if (pair.rank() == 1) pair.send(out, other);
  }
}

TEST_P(Messages, shared_and_private_arrays_mix_at_every_size_and_in_any_order) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    constexpr std::size_t most = 600'001;
    const int other = 1 - group.rank();
    const auto shared = group.empty<int>(2 * most);
    Ints own(2 * most);
    int turn = 0;
    for (const std::size_t count : std::array<std::size_t, 4>{1025, 32768, 32769, most}) {
      for (unsigned ways = 0; ways < 12; ++ways) {
        const auto out = ((ways & 1U) != 0 ? std::span<int>(shared) : own).first(count);
        const auto in = ((ways & 2U) != 0 ? std::span<int>(shared) : own).last(count);
        std::iota(out.begin(), out.end(), (2 * ++turn) + group.rank());
        swap_in_order(group, out, in, ways / 4);
        int expected = (2 * turn) + other;
        ASSERT_TRUE(std::ranges::all_of(in, [&](int each) { return each == expected++; }))
            << count << " " << ways;
      }
    }
  });
}

TEST_P(Messages, a_sendrecv_shifts_one_array_along_a_line_of_ranks) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    const int me = group.rank();
    const int left = me == 0 ? no_rank : me - 1;
    for (const std::size_t count : {1, 300'000}) {
      Ints x(count, me + 1);
      EXPECT_EQ(group.sendrecv(x, me == 2 ? no_rank : me + 1, x, left), left);
      EXPECT_EQ(std::ranges::count(x, std::max(me, 1)), count);
    }
  });
}

TEST_P(Messages, ranks_that_never_receive_do_not_use_up_a_senders_blocks) {
  run_ranks({.ranks = 5}, [](const Group& group) {
    Ints x(30'000, group.rank());
    std::vector<Work> sends;
    if (group.rank() == 0) {
      for (int turn = 0; turn < 12; ++turn) sends.push_back(group.send_async(x, 1 + (turn % 3)));
      group.send(Ints(500'000, 7), 4);
    } else if (group.rank() == 4) {
      Ints large(500'000);
      group.recv(large, 0);
      EXPECT_EQ(std::ranges::count(large, 7), large.size());
    }
    group.barrier();
    for (int turn = 0; turn < 4 && group.rank() % 4 != 0; ++turn) {
      std::ranges::fill(x, -1);
      group.recv(x, 0);
      EXPECT_THAT(x, Each(0));
    }
    wait_all(sends);
  });
}

TEST_P(Messages, a_sender_that_never_pauses_does_not_keep_a_receive_from_returning) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    Ints x(1);
    Ints signal(1);
    const auto last = group.recv_async(signal, 1 - group.rank(), 1);
    if (group.rank() == 1) {
      const Ints one{1};
      while (!last.done()) {
        for (int turn = 0; turn < 1000; ++turn) group.send(one, 0);
      }
    } else {
      group.recv(x, 1);
      EXPECT_EQ(x[0], 1);
    }
    group.send(Ints{5}, 1 - group.rank(), 1);
    last.wait();
    EXPECT_EQ(signal[0], 5);
  });
}

TEST_P(Messages, the_oldest_matching_receive_gets_a_message) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    Ints x(4, -1);
    std::vector<Work> receives;
    for (std::size_t at = 0; at < x.size() && group.rank() == 0; ++at) {
      receives.push_back(group.recv_async(std::span(&x[at], 1), at % 3 == 0 ? any_source : 1));
    }
    group.barrier();
    for (int value = 0; value < 4 && group.rank() == 1; ++value) group.send(Ints{value}, 0);
    wait_all(receives);
    if (group.rank() == 0) {
      EXPECT_EQ(x, (Ints{0, 1, 2, 3}));
    }
  });
}

TEST_P(Messages, objects_need_no_size_but_keep_their_type) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    for (const std::size_t length : {0, 5, 300'000}) {
      const std::string text(length, 'a');
      if (group.rank() == 0) {
        group.send_object(text, 1, 3);
      } else {
        EXPECT_TRUE(group.recv_object<std::string>(any_source, 3) == text);
      }
    }
    EXPECT_EQ(group.recv_object<int>(no_rank), 0);
    EXPECT_EQ(group.gather_object(group.rank() + 5, 1), (group.rank() == 1 ? Ints{5, 6} : Ints{}));
    const auto converse = [&] {
      if (group.rank() == 0) group.send_object(1.F, 1);
      if (group.rank() == 1) static_cast<void>(group.recv_object<int>(0));
      group.barrier();
    };
    EXPECT_THAT(converse, throws<MismatchError>("sent an object", "another type"));
  });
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
