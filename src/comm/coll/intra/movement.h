#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "comm/coll/intra/pipeline.h"
#include "comm/core/view.h"
#include "comm/shm/channel.h"

// The collectives that move bytes without combining them. Arguments have been checked.
namespace shoal::comm {

void barrier(Channel& channel);

void broadcast(Channel& channel, const View& data, int root);

/// Block r of `out` receives rank r's `in`: on `root`, or without one on every rank.
void gather(Channel& channel, const View& in, const View& out, const Blocks& blocks,
            std::optional<int> root);

/// Rank r's `out` receives block r of the root's `in`.
void scatter(Channel& channel, const View& in, const View& out, const Blocks& blocks, int root);

void all_to_all(Channel& channel, const View& in, const View& out);

/// First checks that what each rank sends is what its receiver expects.
void all_to_all(Channel& channel, const View& in, const View& out,
                std::span<const std::size_t> in_counts, std::span<const std::size_t> out_counts);

/// Each local rank's trivially copyable `value`.
template <class T>
std::vector<T> gather_on_node(Channel& channel, const T& value) {
  std::vector<T> values(index(channel.local_size()));
  gather(channel, View::bytes_of(value), View::bytes_of(values), Blocks(sizeof(T)), std::nullopt);
  return values;
}

struct Count {
  int rank;
  std::size_t elements;
};

/// Breaks the group if what one rank sends is not what its receiver expects.
void expect_count(Channel& channel, Count sent, Count expected, DType dtype);

/// Calls `work` on stretches of `bytes`, and looks at the peers in between: filling gigabytes takes
/// seconds.
void in_steps(Channel& channel, std::size_t bytes, os::FunctionRef<void(Range)> work);

}  // namespace shoal::comm
