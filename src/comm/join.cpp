#include "comm/join.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>

#include "comm/coll/intra/movement.h"
#include "comm/shm/fd_exchange.h"
#include "env/threads.h"
#include "os/cgroup.h"
#include "os/cpus.h"
#include "os/self.h"
#include "os/socket.h"
#include "os/text.h"
#include "trace/session.h"

namespace shoal::comm {
namespace {

struct Resources {
  os::CpuMask cpus;
  int quota;
  int share;        ///< The CPUs that it may keep busy, as far as it knows.
  bool crowded;     ///< By another group of this process.
  bool is_made_up;  ///< Whether hwloc describes another machine than this one.
};

// In any group of this process so far. Relaxed: it publishes nothing else.
std::atomic<int> least_share{max_ranks};

Resources own_resources() {
  return {os::allowed_cpus(), os::cgroup_cpu_quota().value_or(max_ranks),
          std::min(env::own_cpus(), least_share.load(std::memory_order_relaxed)), os::crowded(),
          !os::value_of(os::environment(), "HWLOC_SYNTHETIC").empty()};
}

// Ranks that are bound to a CPU each are not crowded, so it takes all their masks to tell.
Conditions conditions_of(std::span<const Resources> ranks) {
  Resources all = ranks.front();
  for (const Resources& each : ranks) {
    all.cpus |= each.cpus;
    all.quota = std::min(all.quota, each.quota);
    all.share = std::min(all.share, each.share);
    all.crowded = all.crowded || each.crowded;
  }
  const int count = static_cast<int>(ranks.size());
  const int cpus = std::min(static_cast<int>(all.cpus.count()), all.quota);
  return {.ranks = count,
          .crowded = all.crowded || count > cpus,
          .cpus_per_rank = std::clamp(cpus / count, 1, all.share)};
}

// Reading the topology takes long on a large machine, so one rank does it, and only if it matters.
std::vector<Place> find_places(Channel& channel, std::span<const Resources> ranks) {
  std::vector<Place> places(ranks.size());
  if (ranks.size() < 2 * fewest_neighbours) return places;
  const auto is_bound = [&](const Resources& each) { return each.cpus != ranks.front().cpus; };
  if (channel.local_rank() == 0 && ranks.front().is_made_up) {
    places = spread_over(os::whole_topology(), channel.local_size());
  } else if (channel.local_rank() == 0 && std::ranges::any_of(ranks, is_bound)) {
    std::ranges::transform(ranks, places.begin(), [](const Resources& each) {
      return place_of(os::whole_topology(), each.cpus);
    });
  }
  broadcast(channel, View::bytes_of(places), 0);
  return places;
}

void adapt(Channel& channel, const JoinRequest& request, const Resources& mine) {
  const std::vector<Resources> all = gather_on_node(channel, mine);
  Conditions conditions = conditions_of(all);
  if (conditions.crowded) os::set_crowded();
  if (conditions.cpus_per_rank < least_share.load(std::memory_order_relaxed)) {
    least_share.store(conditions.cpus_per_rank, std::memory_order_relaxed);
  }
  // On a made-up machine the algorithms are those for a CPU per rank, although the waits are not.
  if (all.front().is_made_up) conditions.crowded = false;
  Tuning tuning = request.tuning.value_or(choose_tuning(conditions));
  if (os::crowded()) tuning.quick_looks = 0;
  channel.adapt(tuning, request.places.empty() ? find_places(channel, all) : request.places);
}

std::string where(const JoinRequest& request) {
  return fmt::format("joining group \"{}\"", request.name);
}

Membership membership_of(const JoinRequest& request) {
  const auto refuse = [&](int ranks) {
    throw std::invalid_argument(fmt::format("{}: a group has 1 to {} ranks on one machine, not {}.",
                                            where(request), max_ranks, ranks));
  };
  if (request.size < 1 || (!request.address_map && request.size > max_ranks)) refuse(request.size);
  check_rank(where(request), "rank", request.rank, request.size);
  const RankMap rank_map(request.rank, request.address_map
                                           ? request.address_map->labels()
                                           : std::vector<std::uint64_t>(index(request.size)));
  if (rank_map.local_size() > max_ranks) refuse(rank_map.local_size());
  return {request.key, request.name, rank_map,
          rank_map.node_count() > 1 ? request.address_map : std::nullopt, request.timeouts};
}

// Keys may be of any length; socket names may not. A launcher may put two nodes on one machine.
std::string socket_name(const JoinRequest& request, const RankMap& rank_map) {
  return name_from(os::stable_hash(fmt::format("{}/{}", request.key, rank_map.node())));
}

[[noreturn]] void throw_claimed(const JoinRequest& request) {
  throw MismatchError(fmt::format("{}: another process claims rank {} of the same job.",
                                  where(request), request.rank));
}

// Rank 0 stops listening once all have come, so it could not refuse a second claim that comes late.
os::Fd claim_rank(const JoinRequest& request, const RankMap& rank_map) {
  os::Fd claim = os::listen_on(fmt::format("{}/{}", socket_name(request, rank_map), request.rank));
  if (!claim) throw_claimed(request);
  return claim;
}

os::Fd fetch_segment(const JoinRequest& request, const RankMap& rank_map) {
  const int host = rank_map.local_ranks().front();
  Deadline deadline(request.timeouts);
  const auto watch = [&](os::Seconds waited) {
    if (request.watch) request.watch();
    if (const auto failure = deadline.check(waited, where(request), std::array{host}, true)) {
      throw TimeoutError(failure->message);
    }
  };
  os::Fd file;
  try {
    file =
        fetch(socket_name(request, rank_map), rank_map.local_rank(), rank_map.local_size(), watch);
  } catch (const MismatchError& refusal) {
    throw MismatchError(fmt::format("{}: {}", where(request), refusal.what()));
  }
  if (!file)
    throw PeerError(fmt::format("{}: rank {} ended or gave up.", where(request), host), host);
  return file;
}

struct Arrival {
  os::Fd file;
  std::shared_ptr<Communicator> group;
};

Arrival arrive(const JoinRequest& request, const Membership& members) {
  const RankMap& rank_map = members.rank_map;
  try {
    os::Fd file =
        rank_map.local_rank() == 0
            ? os::create_memory_file("shoal-group", Segment::file_bytes(rank_map.local_size()))
            : fetch_segment(request, rank_map);
    auto group = Communicator::create(file, members);
    return {std::move(file), std::move(group)};
  } catch (...) {
    if (members.address_map)
      members.address_map->router->forgo(members.address_map->id_for(members.key));
    throw;
  }
}

std::optional<std::string> admit(const Segment& segment, const RankMap& rank_map,
                                 const Guest& guest) {
  if (guest.size != segment.local_size() || guest.rank < 0 || guest.rank >= guest.size) {
    return fmt::format("rank {} expects {} ranks, but rank 0 expects {}.", guest.rank, guest.size,
                       segment.local_size());
  }
  std::atomic<std::int32_t>& pid = segment.member(guest.rank).pid;
  if (const int earlier = pid.load(std::memory_order_relaxed); earlier != 0) {
    return fmt::format("processes {} and {} both claim rank {}.", earlier, guest.pid,
                       rank_map.local_ranks()[index(guest.rank)]);
  }
  // Relaxed: the others need it only after the host is there.
  pid.store(guest.pid, std::memory_order_relaxed);
  return std::nullopt;
}

std::vector<int> absent_from(const Segment& segment) {
  std::vector<int> absent;
  for (int peer = 0; peer < segment.local_size(); ++peer) {
    // Acquire: pairs with the release in wait_for_members().
    if (!segment.member(peer).has_mapped.load(std::memory_order_acquire)) absent.push_back(peer);
  }
  if (absent.size() > 1) std::erase(absent, 0);  // The host is only waiting for its guests.
  return absent;
}

void host(const JoinRequest& request, const Segment& segment, const os::Fd& file, Channel& channel,
          Watch watch) {
  segment.member(0).pid.store(os::process_id(), std::memory_order_relaxed);
  segment.control().nonce = os::random_bits();
  if (segment.local_size() == 1) return;
  const RankMap& rank_map = channel.health().rank_map();
  os::Fd listener = os::listen_on(socket_name(request, rank_map));
  if (!listener) throw_claimed(request);
  const auto refusal = hand_out(
      std::move(listener), file, segment.local_size() - 1,
      [&](const Guest& guest) { return admit(segment, rank_map, guest); }, watch);
  if (refusal) channel.fail(FailureKind::mismatch, request.rank, *refusal);
}

// Not a collective, which would count the busy host as absent. A guest that has got the file may
// still fail to map it, and then only `request.watch` can tell.
void wait_for_members(const JoinRequest& request, const Segment& segment, const os::Fd& file,
                      Channel& channel) {
  Timeouts timeouts = request.timeouts;
  if (segment.local_rank() != 0) timeouts.warn_after = os::forever;  // The host warns.
  Deadline deadline(timeouts);
  const os::Checks since;
  const auto watch = [&](os::Seconds /*waited*/) {
    if (request.watch) request.watch();
    channel.check_waiting_for(absent_from(segment), since.elapsed(), deadline);
  };
  if (segment.local_rank() == 0) host(request, segment, file, channel, watch);
  segment.member(segment.local_rank()).has_mapped.store(true, std::memory_order_release);
  os::Bell& bell = segment.control().bell;
  if (bell.has_sleepers() && absent_from(segment).empty()) bell.wake();
  os::wait_until(
      bell, [&] { return absent_from(segment).empty() || channel.health().broken(); }, watch);
}

}  // namespace

std::shared_ptr<Communicator> join(const JoinRequest& request) {
  trace::follow_launcher();
  const Membership members = membership_of(request);
  const RankMap& rank_map = members.rank_map;
  const Resources mine = own_resources();
  os::Fd claim = request.for_life && request.size > 1 ? claim_rank(request, rank_map) : os::Fd();
  const Arrival arrival = arrive(request, members);
  const std::shared_ptr<Communicator>& group = arrival.group;
  group->run({.operation = Operation::join}, [&](Collectives& all) {
    Channel& channel = all.channel();
    wait_for_members(request, group->segment(), arrival.file, channel);
    adapt(channel, request, mine);
    if (request.introduce) request.introduce(all);
    // Nobody leaves before all are watched, so no process id can have passed to a stranger.
    channel.health().watch_members();
    all.barrier();
  });
  if (rank_map.size() > 1) trace::introduce({group->id(), rank_map.rank(), rank_map.node()});
  if (claim) os::hold_for_life(std::move(claim));
  return group;
}

}  // namespace shoal::comm
