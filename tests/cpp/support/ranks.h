#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <shoal/shoal.h>

#include <atomic>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "comm/join.h"
#include "os/memory.h"

namespace shoal::test {

/// Runs `body` in `count` forked processes, each with its index. Their failed expectations fail the
/// test, and so does one that hangs, leaks a descriptor or a mapping, or ends by a signal
/// without being in `doomed`. In the tests for races, they are threads instead.
void run_processes(int count, const std::function<void(int)>& body,
                   const std::vector<int>& doomed = {});

using Ints = std::vector<int>;

/// How ranks are placed on nodes.
enum class Spread : std::uint8_t {
  one_node,
  dealt,  ///< On two nodes in turn.
  pairs,  ///< Two neighbours on each.
  apart,  ///< One on each.
};

std::ostream& operator<<(std::ostream& stream, Spread spread);

struct Job {
  int ranks = 2;
  Spread spread = Spread::one_node;
  comm::Timeouts timeouts{.timeout = os::Seconds(100)};
  std::optional<comm::Tuning> tuning{};
  std::vector<comm::Place> places{};  ///< On a made-up machine, for ranks on one node.
  std::vector<int> doomed{};
};

/// Like run_processes, with the processes joined in a group.
void run_ranks(const Job& job, const std::function<void(const Group&)>& body);

/// A suite whose tests run once for each spread.
class OnEverySpread : public testing::TestWithParam<Spread> {
 protected:
  static void run_ranks(Job job, const std::function<void(const Group&)>& body) {
    job.spread = GetParam();
    test::run_ranks(job, body);
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define ON_EVERY_SPREAD(Suite)                                                                 \
  using Suite = OnEverySpread;                                                                 \
  INSTANTIATE_TEST_SUITE_P(                                                                    \
      , Suite, testing::Values(Spread::one_node, Spread::dealt, Spread::pairs, Spread::apart), \
      testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

const comm::RankMap& rank_map_of(const Group& group);

std::string unique_key();

/// So small that a few hundred bytes take many rounds.
inline constexpr comm::Tuning tiny_tuning{.whole_limit = 64,
                                          .piece = 128,
                                          .slice = 64,
                                          .direct_slice = 64,
                                          .stage_uncached = true,
                                          .packet = 256,
                                          .most_flat_ranks = 3,
                                          .fan_in = 2,
                                          .ahead_limit = 96,
                                          .chain_from = 64,
                                          .relay_from = 128,
                                          .pull_from = 256,
                                          .threads = 3,
                                          .bytes_per_thread = 1536};

/// Where `ranks` run if each has a core of its own, in a machine that has three cores under each
/// L3, and two of those in each socket.
std::vector<comm::Place> small_machine(int ranks);

/// A value that processes forked after its construction share.
template <class T>
class Shared {
 public:
  std::atomic<T>& operator*() const { return *reinterpret_cast<std::atomic<T>*>(mapping_.data()); }
  std::atomic<T>* operator->() const { return &**this; }

 private:
  os::Mapping mapping_{os::create_memory_file("test", 4096), 4096, os::Sharing::shared};
};

/// Runs `body` in a process of its own, which must be left without children.
void alone(const std::function<void()>& body);

/// Polls until `condition` holds. The harness's deadline bounds it.
void wait_for(const std::function<bool()>& condition);

/// Matches a callable that throws `E` with all of `parts` in its message.
template <class E, class... Parts>
auto throws(const Parts&... parts) {
  return testing::ThrowsMessage<E>(testing::AllOf(testing::_, testing::HasSubstr(parts)...));
}

}  // namespace shoal::test
