#include "comm/join.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "comm/coll/intra/movement.h"
#include "comm/shm/fd_exchange.h"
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
  bool crowded;  ///< By another group of this process.
};

Resources own_resources() {
  return {os::allowed_cpus(), os::cgroup_cpu_quota().value_or(max_ranks), os::crowded()};
}

// Ranks that are bound to a CPU each are not crowded, so it takes all their masks to tell.
bool are_crowded(std::span<const Resources> ranks) {
  Resources all{{}, max_ranks, false};
  for (const Resources& each : ranks) {
    all = {all.cpus | each.cpus, std::min(all.quota, each.quota), all.crowded || each.crowded};
  }
  return all.crowded || ranks.size() > std::min(all.cpus.count(), index(all.quota));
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
    const bool crowded = are_crowded(gather_on_node(channel, mine));
    if (crowded) os::set_crowded();
    channel.set_tuning(request.tuning.value_or(choose_tuning(channel.local_size(), crowded)));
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
