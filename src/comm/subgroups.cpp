#include "comm/subgroups.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <shoal/error.h>

#include <algorithm>
#include <stdexcept>

#include "comm/join.h"
#include "comm/shm/fd_exchange.h"
#include "os/self.h"
#include "os/text.h"

namespace shoal::comm {
namespace {

std::shared_ptr<Communicator> split_as(Communicator& parent, Operation operation,
                                       std::optional<std::int64_t> color, std::int64_t key,
                                       std::string_view suffix) {
  struct Wish {
    std::optional<std::int64_t> color;
    std::int64_t key;
    std::uint64_t nonce;
    int rank;
  };
  const Wish mine{color, key, os::random_bits(), parent.rank()};
  std::shared_ptr<Communicator> group;
  parent.run({.operation = operation}, [&](Collectives& all) {
    Channel& channel = all.channel();
    std::vector<Wish> members = all.all_gather_value(mine);
    if (!color) return;
    std::erase_if(members, [&](const Wish& wish) { return wish.color != color; });
    std::ranges::sort(members, {}, [](const Wish& wish) { return std::pair(wish.key, wish.rank); });
    const auto place = std::ranges::find(members, mine.rank, &Wish::rank) - members.begin();
    std::vector<int> ranks;
    for (const Wish& member : members) ranks.push_back(member.rank);
    try {
      group = join({.key = name_from(members.front().nonce),
                    .rank = static_cast<int>(place),
                    .size = static_cast<int>(members.size()),
                    .name = fmt::format("{}/{}", parent.name(), suffix),
                    .timeouts = channel.health().timeouts(),
                    .address_map = parent.addresses_of(ranks),
                    .watch = [&] { channel.check_peers(); }});
    } catch (const PeerError& error) {
      // Either way, the lost rank is named as the caller knows it.
      channel.check_peers();
      const int lost = ranks[index(error.rank())];
      channel.fail(FailureKind::peer, lost,
                   fmt::format("the new group has lost its rank {}, which is rank {} here: {}",
                               error.rank(), lost, error.what()));
    }
  });
  return group;
}

// Returns this rank's place in `ranks`.
int check_members(const Communicator& parent, const std::vector<int>& ranks) {
  std::vector<bool> listed(index(parent.size()));
  for (const int rank : ranks) {
    check_rank("create_group", "rank", rank, parent.size());
    if (listed[index(rank)]) {
      throw std::invalid_argument(fmt::format("create_group: rank {} is listed twice.", rank));
    }
    listed[index(rank)] = true;
  }
  if (!listed[index(parent.rank())]) {
    throw std::invalid_argument(
        fmt::format("create_group: rank {} is not among {}. Only a group's members create it.",
                    parent.rank(), ranks));
  }
  return static_cast<int>(std::ranges::find(ranks, parent.rank()) - ranks.begin());
}

}  // namespace

std::shared_ptr<Communicator> split(Communicator& parent, std::optional<std::int64_t> color,
                                    std::int64_t key) {
  return split_as(parent, Operation::split, color, key, std::to_string(color.value_or(0)));
}

std::shared_ptr<Communicator> duplicate(Communicator& parent, Operation purpose) {
  return split_as(parent, purpose, 0, 0, name_of(purpose));
}

std::shared_ptr<Communicator> subgroup(Communicator& parent, const std::vector<int>& ranks,
                                       const std::string& name, Timeouts timeouts,
                                       const std::optional<std::string>& label) {
  parent.check_process();
  const int place = check_members(parent, ranks);
  // Disjoint groups may share a name. Lists that differ by mistake mostly still meet, and are told.
  const std::string key =
      fmt::format("{}/{}/{}", parent.id(), std::ranges::min(ranks), label.value_or(name));
  const auto describe_wait = [&] {
    std::vector<int> others = ranks;
    std::erase(others, parent.rank());
    Wait wait = parent.health().wait_for(
        others, fmt::format(R"(joining group "{}" from group "{}")", name, parent.name()));
    wait.joining = os::stable_hash(key) | 1U;
    return wait;
  };
  const os::Checks since;
  Stall stall;
  // Until the host has answered, only the parent knows of the members' deaths.
  const auto watch = [&] {
    if (const auto verdict = stall.check(since.elapsed(), describe_wait))
      throw MismatchError(*verdict);
    for (const Departure& gone : parent.health().departures()) {
      const auto member = std::ranges::find(ranks, gone.rank);
      if (member == ranks.end()) continue;
      throw PeerError(
          fmt::format(R"(joining group "{}": in group "{}", {}.)", name, parent.name(), gone.how),
          static_cast<int>(member - ranks.begin()));
    }
  };
  const auto compare = [&](Collectives& all) {
    std::vector<int> first = ranks;
    all.broadcast(View::bytes_of(first), 0);
    if (first == ranks) return;
    all.channel().fail(
        FailureKind::mismatch, place,
        fmt::format("one member listed the ranks {}, and another {}.", ranks, first));
  };
  return join({.key = key,
               .rank = place,
               .size = static_cast<int>(ranks.size()),
               .name = name,
               .timeouts = timeouts,
               .address_map = parent.addresses_of(ranks),
               .watch = watch,
               .introduce = compare});
}

}  // namespace shoal::comm
