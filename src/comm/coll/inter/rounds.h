#pragma once

#include <deque>
#include <initializer_list>

#include "comm/coll/inter/net_call.h"
#include "comm/coll/inter/parts.h"

// What the collectives are made of in which every node has something for every other. Each goes
// inside the node, between the nodes' agents, and inside the node again, with several rounds in
// flight.
//
// Each part of a round has a node that owns it. No node can finish a round without all others,
// which also keeps any from running ahead.
namespace shoal::comm::across {

using Stage = os::FunctionRef<void(std::size_t)>;

/// Runs each stage for each round, a few rounds behind the stage before it.
void run_stages(Crossing& crossing, std::size_t rounds, std::initializer_list<Stage> stages);

/// Visits all nodes, this one last, so that nodes do not all turn to the same peer at once.
void for_each_node(const Roster& roster, os::FunctionRef<void(int)> visit);

/// Packets between the nodes' agents, on one lane. Those for this node itself stay here.
class Post {
 public:
  Post(Crossing& crossing, Lane lane) : crossing_(crossing), lane_(lane) {}

  void send(int node, const Packet& packet) {
    if (!crossing_.acts()) return;
    if (node == crossing_.roster().node()) return own_.push_back(packet);
    crossing_.send(crossing_.agent_of(node), packet);
  }

  void send_to_all(const Packet& packet) {
    for_each_node(crossing_.roster(), [&](int node) { send(node, packet); });
  }

  /// Gives nothing to a rank that does not act.
  Packet take(int node) {
    if (!crossing_.acts()) return {};
    if (node != crossing_.roster().node()) return crossing_.take(crossing_.agent_of(node), lane_);
    Packet packet = std::move(own_.front());
    own_.pop_front();
    return packet;
  }

 private:
  Crossing& crossing_;
  Lane lane_;
  std::deque<Packet> own_;
};

/// Copies the agent's packet into `target` on all ranks of the node.
void hand_round(const Crossing& crossing, const Packet& packet, const View& target);

/// Fills `out` with every node's part of `round`.
void collect(Crossing& crossing, const Parts& parts, std::size_t round, const View& out,
             Post& post);

}  // namespace shoal::comm::across
