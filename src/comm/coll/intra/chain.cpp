// A large reduction on many cores. Neighbouring ranks form a link, and the links form a chain. A
// link adds its ranks' inputs to the total of the links before it, a slice on each rank. So inputs
// stay near their owners, only a running total travels, and the order of additions is that of the
// ranks. The last link has the result. Each other socket copies that once, and reads it from there.
//
// All ranks take steps together. In step t, link g works on round t - g. Staging and collecting lie
// between a step's arrive() and its await(), where they hide the wait.
#include <algorithm>
#include <array>

#include "comm/coll/intra/algorithms.h"
#include "comm/coll/intra/choice.h"
#include "kernels/partial.h"

namespace shoal::comm {
namespace {

// A window holds the input, a total that may be twice as wide, and the result. Only leaders use the
// last two.
constexpr std::size_t largest_round = window_bytes / 4;
constexpr std::size_t total_offset = largest_round;
constexpr std::size_t result_offset = 3 * largest_round;

class Chain {
 public:
  Chain(Channel& channel, const View& in, Op op, const ChainOutput& output)
      : channel_(channel),
        in_(in),
        output_(output),
        partial_(in.dtype(), op, index(channel.local_size())),
        all_{0, in.bytes()},
        links_(*chain_for(channel, all_.bytes)),
        link_(links_, channel.local_rank()),
        round_bytes_(std::clamp(round_up(all_.bytes / (2 * links_.size()), 64),
                                std::min(channel.tuning().chain_from, largest_round),
                                std::min(4 * channel.tuning().piece, largest_round))),
        rounds_(rounds_for(all_.bytes, round_bytes_)),
        region_(find_region(in)) {
    const std::vector<Team>& sockets = channel.neighbourhoods().sockets;
    if (!output.is_for_all || sockets.empty()) return;
    const TeamPlace socket(sockets, channel.local_rank());
    if (socket.team != TeamPlace(sockets, links_.back().front()).team) far_socket_ = socket;
  }

  void run() {
    const Inputs inputs = open_large(channel_, in_, region_, [&] {
      stage(0);
      stage(1);
    });
    if (inputs == Inputs::unknown) return;
    if (inputs == Inputs::staged) region_ = nullptr;
    crew_.hire(channel_.tuning(), all_.bytes);
    const std::size_t length = links_.size();
    InterruptCheck interrupts;
    for (std::size_t step = 0; step < rounds_ + length; ++step) {
      // Before its first round, a difference wraps around to a round that does not exist.
      add(step - link_.team);
      relay(step - length);
      const std::uint64_t reached = channel_.arrive();
      if (!region_ && step >= link_.team) stage(step - link_.team + 2);
      collect(step - length - 1);
      channel_.await(reached);
      interrupts.note(step);
    }
    collect(rounds_ - 1);
    if (region_ && !region_->is_whole()) throw_taken_back(channel_);
  }

 private:
  [[nodiscard]] Range chunk_of(std::size_t round) const {
    return all_.stretch(round, round_bytes_);
  }
  [[nodiscard]] std::byte* result_at(int leader, std::size_t round) const {
    return channel_.window(leader, round) + result_offset;
  }

  void stage(std::size_t round) {
    const Range chunk = chunk_of(round);
    std::byte* window = channel_.window(channel_.local_rank(), round);
    crew_.share(chunk, [&](Range part) {
      in_.read(part.offset, part.bytes, window + (part.offset - chunk.offset));
    });
  }

  void add(std::size_t round) {
    if (round >= rounds_) return;
    crew_.share(link_.slice({0, chunk_of(round).bytes}), [&](Range part) { add(round, part); });
  }

  // `part` counts from the start of the round.
  void add(std::size_t round, Range part) const {
    std::array<const std::byte*, max_ranks + 1> inputs;
    std::size_t used = 1;
    for (const int peer : links_[link_.team]) {
      inputs[used] = part.offset + (region_ ? region_->data() + location_of(channel_, peer).offset +
                                                  chunk_of(round).offset
                                            : channel_.window(peer, round));
      count_read(inputs[used++], part.bytes);
    }
    const std::size_t width = partial_.widens() ? 2 : 1;
    const auto total_of = [&](std::size_t link) {
      return channel_.window(links_[link].front(), round) + total_offset + (width * part.offset);
    };
    const std::byte* carry = link_.team > 0 ? total_of(link_.team - 1) : nullptr;
    const bool is_last = link_.team + 1 == links_.size();
    std::byte* result = result_at(link_.leader, round) + part.offset;
    std::byte* total = is_last && !partial_.widens() ? result : total_of(link_.team);
    const std::size_t count = part.bytes / kernels::size_of(in_.dtype());
    count_read(carry, width * part.bytes);
    count_write(total, width * part.bytes);
    partial_.fold(total, carry, std::span(inputs).first(used), count);
    if (!is_last) return;
    count_write(result, part.bytes);
    partial_.conclude(result, total, count);
  }

  void relay(std::size_t round) const {
    if (!far_socket_ || round >= rounds_) return;
    copy_staged(result_at(far_socket_->leader, round), result_at(links_.back().front(), round),
                far_socket_->slice({0, chunk_of(round).bytes}));
  }

  void collect(std::size_t round) {
    if (round >= rounds_) return;
    const Range chunk = chunk_of(round);
    const std::size_t first = std::max(chunk.offset, output_.wanted.offset);
    const std::size_t end = std::min(chunk.end(), output_.wanted.end());
    if (first >= end) return;
    const std::byte* result =
        result_at(far_socket_ ? far_socket_->leader : links_.back().front(), round);
    crew_.share(Range{first, end - first}, [&](Range part) {
      output_.out.deliver(part.offset - output_.wanted.offset, part.bytes,
                          result + (part.offset - chunk.offset));
    });
  }

  Channel& channel_;
  const View& in_;
  const ChainOutput& output_;
  kernels::Partial partial_;
  Range all_;
  const std::vector<Team>& links_;
  TeamPlace link_;
  std::optional<TeamPlace> far_socket_;  ///< This rank's, unless the result is made there.
  std::size_t round_bytes_;
  std::size_t rounds_;
  Region region_;  ///< If all inputs lie in it.
  Crew crew_;
};

}  // namespace

void reduce_in_chain(Channel& channel, const View& in, Op op, const ChainOutput& output) {
  Chain(channel, in, op, output).run();
}

}  // namespace shoal::comm
