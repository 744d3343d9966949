#include "comm/coll/inter/rounds.h"

#include <array>

#include "comm/coll/intra/movement.h"

namespace shoal::comm::inter {
namespace {

// Each stage runs this many rounds behind the one before, so that the link stays busy.
constexpr std::size_t lag = 2;

}  // namespace

void run_stages(NetCall& net_call, std::size_t rounds, std::initializer_list<Stage> stages) {
  std::array<std::size_t, lag + 1> loans{};  // At the end of each of the last first stages.
  net_call.open();
  for (std::size_t step = 0; step < rounds + ((stages.size() - 1) * lag); ++step) {
    std::size_t behind = 0;
    for (const Stage& stage : stages) {
      if (step >= behind && step - behind < rounds) {
        if (behind == lag) net_call.settle(loans[(step - lag) % loans.size()]);
        stage(step - behind);
        if (behind == 0) loans[step % loans.size()] = net_call.loans();
      }
      behind += lag;
    }
    if (step == 0) net_call.confirm();
  }
  net_call.finish();
}

void for_each_node(const RankMap& rank_map, os::FunctionRef<void(int)> visit) {
  for (int turn = 1; turn <= rank_map.node_count(); ++turn) {
    visit((rank_map.node() + turn) % rank_map.node_count());
  }
}

void hand_round(const NetCall& net_call, const Packet& packet, const View& target) {
  comm::broadcast(net_call.channel(), net_call.is_sender() ? payload_of(packet) : target,
                  net_call.local_sender());
  if (net_call.is_sender()) target.deliver(0, target.bytes(), payload_of(packet), 0);
}

void collect(NetCall& net_call, const Parts& parts, std::size_t round, const View& out,
             Post& post) {
  for_each_node(net_call.rank_map(), [&](int node) {
    if (parts.travels(round, node))
      hand_round(net_call, post.take(node), parts.of(out, round, node));
  });
}

}  // namespace shoal::comm::inter
