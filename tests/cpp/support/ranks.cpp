#include "support/ranks.h"

#include <array>
#include <thread>

#include "os/guardian.h"
#include "os/self.h"
#include "support/socket_transport.h"

namespace shoal::test {
namespace {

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

const comm::RankMap& rank_map_of(const Group& group) {
  return comm::GroupAccess::unwrap(group)->rank_map();
}

std::vector<comm::Place> small_machine(int ranks) {
  std::vector<comm::Place> places;
  for (int rank = 0; rank < ranks; ++rank) places.push_back({rank / 6, rank / 6, rank / 3});
  return places;
}

std::string unique_key() { return std::to_string(os::random_bits()); }

void run_ranks(const Job& job, const std::function<void(const Group&)>& body) {
  const std::string key = unique_key();
  const auto join_and_run = [&](int rank, std::optional<comm::AddressMap> address_map = {}) {
    body(comm::GroupAccess::wrap(comm::join({.key = key,
                                             .rank = rank,
                                             .size = job.ranks,
                                             .timeouts = job.timeouts,
                                             .address_map = std::move(address_map),
                                             .tuning = job.tuning,
                                             .places = job.places})));
  };
  if (job.spread == Spread::one_node) return run_processes(job.ranks, join_and_run, job.doomed);
  const Shared<int> listening;
  const auto connect_and_run = [&](int rank) {
    const auto router =
        std::make_shared<comm::Router>(socket_transport(key, rank), rank, labels_of(job), key);
    ++*listening;
    wait_for([&] { return listening->load() == job.ranks; });
    router->start_pump();
    join_and_run(rank, comm::AddressMap::whole(router));
    router->retire();
    EXPECT_TRUE(router->confirm(router->contacts(), os::Seconds(60)) || router->is_shut());
  };
  run_processes(job.ranks, connect_and_run, job.doomed);
}

void alone(const std::function<void()>& body) {
  run_processes(1, [&](int /*index*/) {
    body();
    EXPECT_FALSE(os::has_children());
  });
}

void wait_for(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace shoal::test
