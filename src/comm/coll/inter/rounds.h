#pragma once

#include <deque>
#include <initializer_list>

#include "comm/coll/inter/net_call.h"
#include "comm/coll/inter/parts.h"

// What the collectives are made of in which every node has something for every other. Each goes
// inside the node, between the nodes' senders, and inside the node again, with several rounds in
// flight.
//
// Each part of a round has a node that owns it. No node can finish a round without all others,
// which also keeps any from running ahead.
namespace shoal::comm::inter {

using Stage = os::FunctionRef<void(std::size_t)>;

/// Runs each stage for each round, a few rounds behind the stage before it. Later stages may
/// overwrite what the first has lent in the same round.
void run_stages(NetCall& net_call, std::size_t rounds, std::initializer_list<Stage> stages);

/// Visits all nodes, this one last, so that nodes do not all turn to the same peer at once.
void for_each_node(const RankMap& rank_map, os::FunctionRef<void(int)> visit);

/// Packets between the nodes' senders, of one kind. Those for this node itself stay here.
class Post {
 public:
  Post(NetCall& net_call, PacketKind kind) : net_call_(net_call), kind_(kind) {}

  void send(int node, const Packet& packet) {
    if (!net_call_.is_sender()) return;
    if (node == net_call_.rank_map().node()) return own_.push_back(packet);
    net_call_.send(net_call_.sender_of(node), packet);
  }

  void send_to_all(const Packet& packet) {
    for_each_node(net_call_.rank_map(), [&](int node) { send(node, packet); });
  }

  /// Gives nothing to a rank that is not the sender.
  Packet take(int node) {
    if (!net_call_.is_sender()) return {};
    if (node != net_call_.rank_map().node())
      return net_call_.take(net_call_.sender_of(node), kind_);
    Packet packet = std::move(own_.front());
    own_.pop_front();
    return packet;
  }

 private:
  NetCall& net_call_;
  PacketKind kind_;
  std::deque<Packet> own_;
};

/// Copies the sender's packet into `target` on all ranks of the node.
void hand_round(const NetCall& net_call, const Packet& packet, const View& target);

/// Fills `out` with every node's part of `round`.
void collect(NetCall& net_call, const Parts& parts, std::size_t round, const View& out, Post& post);

}  // namespace shoal::comm::inter
