#include "comm/coll/inter/rounds.h"

#include "comm/coll/intra/movement.h"

namespace shoal::comm::across {
namespace {

// Each stage runs this many rounds behind the one before, so that the link stays busy.
constexpr std::size_t lag = 4;

}  // namespace

void run_stages(Crossing& crossing, std::size_t rounds, std::initializer_list<Stage> stages) {
  for (std::size_t step = 0; step < rounds + ((stages.size() - 1) * lag); ++step) {
    std::size_t behind = 0;
    for (const Stage& stage : stages) {
      if (step >= behind && step - behind < rounds) stage(step - behind);
      behind += lag;
    }
    if (step == 0) crossing.confirm();
  }
  crossing.finish();
}

void for_each_node(const Roster& roster, os::FunctionRef<void(int)> visit) {
  for (int turn = 1; turn <= roster.node_count(); ++turn) {
    visit((roster.node() + turn) % roster.node_count());
  }
}

void hand_round(const Crossing& crossing, const Packet& packet, const View& target) {
  broadcast(crossing.channel(), crossing.acts() ? payload_of(packet) : target,
            crossing.acting_seat());
  if (crossing.acts()) target.write(0, target.bytes(), payload_of(packet).data());
}

void collect(Crossing& crossing, const Parts& parts, std::size_t round, const View& out,
             Post& post) {
  for_each_node(crossing.roster(), [&](int node) {
    if (parts.travels(round, node))
      hand_round(crossing, post.take(node), parts.of(out, round, node));
  });
}

}  // namespace shoal::comm::across
