// When all inputs lie in the same shared array, nothing is staged: each rank reduces its slice
// where it lies. The ranks learn of that as they open the exchange of another algorithm.
#include <shoal/error.h>

#include <cstring>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {

Inputs open_large(Channel& channel, const View& in, const Region& region,
                  os::FunctionRef<void()> stage) {
  static_assert(offsetof(Location, region) == 0, "it is the key");
  const bool is_open = channel.open({.bytes = window_bytes, .has_key = true}, [&] {
    if (!region) stage();
    const Location mine = Location::of(in, region);
    std::memcpy(channel.note(channel.local_rank()), &mine, sizeof(mine));
  });
  if (!is_open) return Inputs::unknown;
  const bool is_shared = location_of(channel, channel.local_rank()).region != 0;
  // Another call has taken the array back since this one started.
  if (is_shared && !region) throw_taken_back(channel);
  if (channel.keys_agree()) return is_shared ? Inputs::shared : Inputs::staged;
  if (is_shared) stage();
  channel.sync();
  return Inputs::staged;
}

Location location_of(const Channel& channel, int peer) {
  Location location;
  std::memcpy(&location, channel.note(peer), sizeof(location));
  return location;
}

// The steps in between make a lost peer show in the middle of a large call.
void run_direct(Channel& channel, std::size_t rounds, os::FunctionRef<void(std::size_t)> work) {
  stream(channel, rounds, [](std::size_t /*round*/) {}, work);
  channel.expect_peers_in_call();
  channel.sync();
}

void throw_taken_back(const Channel& channel) {
  throw Error(channel.where() + ": a call on another part of this shared array has failed.");
}

void reduce_direct(Channel& channel, const Reduction& call, const os::SharedMemory& region) {
  const int me = channel.local_rank();
  const Range all{0, call.in.bytes()};
  const std::size_t ranks = index(channel.local_size());
  const std::size_t length = channel.tuning().direct_slice * ranks;
  const kernels::Reduce kernel = kernels::reducer(call.in.dtype(), call.op);
  Crew crew;
  crew.hire(channel.tuning(), all.bytes);
  run_direct(channel, rounds_for(all.bytes, length), [&](std::size_t round) {
    const Range own = slice_of(all.stretch(round, length), index(me), ranks);
    const auto slices = locate_all(channel, 0, [&](int peer) {
      return region.data() + location_of(channel, peer).offset + own.offset;
    });
    fold(crew, kernel, slices, call.root ? slices.subspan(index(*call.root), 1) : slices,
         own.bytes);
  });
  if (call.is_wanted_by(me) && !region.is_whole()) throw_taken_back(channel);
}

}  // namespace shoal::comm
