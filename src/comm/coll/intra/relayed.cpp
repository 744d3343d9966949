// A large broadcast on several sockets. The ranks of each other socket copy a piece once, a slice
// each, and read it from there two rounds later, when stream() knows that all have.
#include <algorithm>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {

void broadcast_relayed(Channel& channel, const View& data, int root) {
  constexpr std::size_t lag = 2;
  const int me = channel.local_rank();
  const Range all{0, data.bytes()};
  // A round must be worth a step of all ranks.
  const std::size_t piece = std::min(2 * piece_for(channel, all.bytes), window_bytes);
  const std::vector<Team>& sockets = channel.neighbourhoods().sockets;
  const TeamPlace socket(sockets, me);
  const bool is_far = socket.team != TeamPlace(sockets, root).team;
  Crew crew;
  const auto for_parts = [&](int rank, std::size_t round, const auto& visit) {
    const Range chunk = all.stretch(round, piece);
    std::byte* window = channel.window(rank, round);
    crew.share(chunk, [&](Range part) { visit(part, window + (part.offset - chunk.offset)); });
  };
  const auto put = [&](Range part, std::byte* to) {
    data.read_uncached(part.offset, part.bytes, to);
  };
  const auto get = [&](Range part, const std::byte* from) {
    data.deliver(part.offset, part.bytes, from);
  };
  exchange(
      channel, {.bytes = piece}, rounds_for(all.bytes, piece) + lag,
      [&](std::size_t round) {
        if (round == 1) crew.hire(channel.tuning(), all.bytes);
        if (me == root) for_parts(root, round, put);
      },
      [&](std::size_t round) {
        if (me == root) return;
        if (!is_far) return for_parts(root, round, get);
        copy_staged(channel.window(socket.leader, round), channel.window(root, round),
                    socket.slice({0, all.stretch(round, piece).bytes}));
        if (round >= lag) for_parts(socket.leader, round - lag, get);
      });
}

}  // namespace shoal::comm
