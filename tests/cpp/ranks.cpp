#include "ranks.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "os/process.h"
#include "os/self.h"
#include "socket_network.h"

namespace shoal::test {
namespace {

constexpr unsigned deadline_seconds = 240;

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

[[noreturn]] void be_child(int index, const std::function<void(int)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(deadline_seconds);
  const std::ptrdiff_t descriptors = open_descriptors();
  try {
    body(index);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "process " << index << " threw: " << error.what();
  }
  EXPECT_EQ(open_descriptors(), descriptors);
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

std::vector<std::uint64_t> labels_of(const Job& job) {
  std::vector<std::uint64_t> labels;
  for (std::uint64_t rank = 0; rank < comm::index(job.ranks); ++rank) {
    const std::uint64_t in_blocks = job.spread == Spread::pairs ? rank / 2 : rank;
    labels.push_back(job.spread == Spread::dealt ? rank % 2 : in_blocks);
  }
  return labels;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, Spread spread) {
  static constexpr std::array names{"one_node", "dealt", "pairs", "apart"};
  return stream << names.at(static_cast<std::size_t>(spread));
}

const comm::Roster& roster_of(const Group& group) {
  return comm::GroupAccess::unwrap(group)->roster();
}

void run_processes(int count, const std::function<void(int)>& body,
                   const std::vector<int>& doomed) {
  std::fflush(nullptr);
  std::vector<int> pids;
  for (int index = 0; index < count; ++index) {
    const int pid = fork();
    ASSERT_GE(pid, 0);
    if (pid == 0) be_child(index, body);
    pids.push_back(pid);
  }
  for (int index = 0; index < count; ++index) {
    int status = 0;
    waitpid(pids[comm::index(index)], &status, 0);
    const auto ending = os::Ending::from_wait_status(status);
    const bool is_doomed = std::ranges::find(doomed, index) != doomed.end();
    EXPECT_TRUE(is_doomed ? ending.signal == SIGKILL : ending.clean())
        << "process " << index << " " << ending.describe();
  }
}

std::string unique_key() { return std::to_string(os::random_bits()); }

void run_ranks(const Job& job, const std::function<void(const Group&)>& body) {
  const std::string key = unique_key();
  const auto join_and_run = [&](int rank, std::optional<comm::Reach> reach = {}) {
    body(comm::GroupAccess::wrap(comm::join({.key = key,
                                             .rank = rank,
                                             .size = job.ranks,
                                             .patience = job.patience,
                                             .reach = std::move(reach),
                                             .tuning = job.tuning})));
  };
  if (job.spread == Spread::one_node) return run_processes(job.ranks, join_and_run, job.doomed);
  const Shared<int> listening;
  const auto connect_and_run = [&](int rank) {
    const auto fabric =
        std::make_shared<comm::Fabric>(socket_network(key, rank), rank, labels_of(job), key);
    ++*listening;
    wait_for([&] { return listening->load() == job.ranks; });
    fabric->start_pump();
    join_and_run(rank, comm::Reach::whole(fabric));
    fabric->retire();
    EXPECT_TRUE(fabric->confirm(fabric->contacts(), os::Seconds(60)));
  };
  run_processes(job.ranks, connect_and_run, job.doomed);
}

void wait_for(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace shoal::test
