#pragma once

#include <optional>
#include <span>

#include "comm/coll/intra/crew.h"
#include "comm/coll/intra/pipeline.h"
#include "comm/core/location.h"
#include "comm/core/view.h"
#include "kernels/reduce.h"

// The algorithms that choice.h chooses from, and what those for reductions share.
namespace shoal::comm {

/// The arguments of an all_reduce, or with a root of a reduce. `out` is `in`, or lies apart from
/// it.
struct Reduction {
  const View& in;
  const View& out;
  Op op;
  std::optional<int> root;

  [[nodiscard]] bool is_wanted_by(int rank) const { return root.value_or(rank) == rank; }
};

void reduce_whole(Channel& channel, const Reduction& call);
void reduce_sliced(Channel& channel, const Reduction& call);
/// For an exchange that open_large() has found to be shared.
void reduce_direct(Channel& channel, const Reduction& call, const os::SharedMemory& region);
void reduce_scattered(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                      Op op);

/// `out` receives the part `wanted` of the result.
struct ChainOutput {
  const View& out;
  Range wanted;
  bool is_for_all;  ///< Every rank wants all of it.
};
void reduce_in_chain(Channel& channel, const View& in, Op op, const ChainOutput& output);

void broadcast_ahead(Channel& channel, const View& data, int root);
void broadcast_staged(Channel& channel, const View& data, int root);
void broadcast_relayed(Channel& channel, const View& data, int root);

void gather_staged(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                   std::optional<int> root);
void all_gather_pulled(Channel& channel, const View& in, const View& out, const Blocks& blocks);

void scatter_in_slots(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                      int root);
/// `largest` is the largest block of any rank.
void exchange_in_slots(Channel& channel, const View& in, const Blocks& in_blocks, const View& out,
                       const Blocks& out_blocks, std::size_t largest);

/// Stages stretch `round` of every other rank's block of `in`, in the pair slot for that rank.
void stage_slots(const Channel& channel, Crew& crew, const View& in, const Blocks& blocks,
                 std::size_t round, std::size_t slot);

/// Whether the pair slots that a rank reads in `round` are sure to be written next by itself.
inline bool is_reused(std::size_t round, std::size_t rounds) {
  return round + window_count < rounds;
}

/// What a rank stages in a round for each other rank, in a call of `bytes`.
inline std::size_t slice_for(const Channel& channel, std::size_t bytes) {
  const Tuning& tuning = channel.tuning();
  if (!Crew::suits(tuning, bytes)) return tuning.slice;
  return std::min(16 * tuning.slice, window_bytes / index(channel.local_size()) / 64 * 64);
}

/// The same for all of them.
inline std::size_t piece_for(const Channel& channel, std::size_t bytes) {
  const Tuning& tuning = channel.tuning();
  return Crew::suits(tuning, bytes) ? std::min(16 * tuning.piece, window_bytes) : tuning.piece;
}

/// Fills the channel's list 0 or 1 with the pointers that `locate` gives for all ranks.
template <class Locate>
std::span<std::byte*> locate_all(Channel& channel, std::size_t list, const Locate& locate) {
  const std::span<std::byte*> pointers = channel.pointers(list, index(channel.local_size()));
  for (int peer = 0; peer < channel.local_size(); ++peer) pointers[index(peer)] = locate(peer);
  return pointers;
}

/// Runs a reduction's kernel.
inline void fold(kernels::Reduce kernel, kernels::Sources sources, kernels::Targets targets,
                 std::size_t bytes) {
  for (const std::byte* source : sources) count_read(source, bytes);
  for (const std::byte* target : targets) count_write(target, bytes);
  kernel(sources, targets, bytes);
}
void fold(Crew& crew, kernels::Reduce kernel, kernels::Sources sources, kernels::Targets targets,
          std::size_t bytes);

/// Where the inputs of a large reduction are, once its exchange is open.
enum class Inputs : std::uint8_t {
  unknown,  ///< The call only starts.
  staged,   ///< What `stage` stages is visible on all ranks.
  shared,   ///< All lie in `region`, at their location_of().
};

/// `region` holds `in`, or is null.
Inputs open_large(Channel& channel, const View& in, const Region& region,
                  os::FunctionRef<void()> stage);

/// What `peer` has put into its note.
Location location_of(const Channel& channel, int peer);

/// Calls `work` for each round on shared inputs, and returns once no peer uses this rank's array
/// any more.
void run_direct(Channel& channel, std::size_t rounds, os::FunctionRef<void(std::size_t)> work);

/// For a rank that has lost sight of the peers' arrays, since their region is no longer whole.
[[noreturn]] void throw_taken_back(const Channel& channel);

}  // namespace shoal::comm
