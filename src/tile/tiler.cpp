#include "tile/tiler.h"

#include <shoal/tile.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <stdexcept>

#include "env/threads.h"
#include "os/clock.h"
#include "os/cpus.h"

namespace shoal::tile {

// A static's guard would stay locked in a child that another thread forks meanwhile.
const os::Topology& topology() {
  static constinit std::atomic<const os::Topology*> known{nullptr};
  const os::Topology* found = known.load(std::memory_order_acquire);
  if (found != nullptr) return *found;
  auto own = std::make_unique<const os::Topology>(os::this_topology());
  return known.compare_exchange_strong(found, own.get(), std::memory_order_acq_rel) ? *own.release()
                                                                                    : *found;
}

int workers_beside(int own) {
  thread_local std::pair<std::uint32_t, int> peers{0, 0};
  if (peers.second == 0 || peers.first != os::fork_generation()) {
    peers = {os::fork_generation(), std::max(os::usable_cpus() / env::own_cpus(), 1)};
  }
  return own * peers.second;
}

Tiler::Tiler(std::uint64_t row_bytes, std::optional<std::uint64_t> tile_bytes, Proposal proposal,
             std::uint64_t least_rows)
    : row_bytes_(std::max<std::uint64_t>(row_bytes, 1)),
      least_rows_(least_rows),
      fixed_(tile_bytes),
      probe_(proposal, least_rows * row_bytes_) {}

std::uint64_t Tiler::next_rows(std::uint64_t left) const {
  const std::uint64_t count = std::min(rows(), left);
  if (count == left || left - count >= least_rows_) return count;
  if (left >= 2 * least_rows_) return left - least_rows_;
  return fixed_ ? count : left;
}

std::uint64_t Tiler::rows() const {
  return std::max<std::uint64_t>(fixed_.value_or(probe_.size()) / row_bytes_, 1);
}

void Tiler::run(std::uint64_t begin, std::uint64_t end,
                os::FunctionRef<void(std::uint64_t, std::uint64_t)> body) {
  while (begin < end) {
    const std::uint64_t count = next_rows(end - begin);
    const bool is_sample = !fixed_ && !probe_.is_settled() && count == rows();
    const double start = is_sample ? os::now() : 0;
    body(begin, begin + count);
    if (is_sample) probe_.record((os::now() - start) / static_cast<double>(count * row_bytes_));
    begin += count;
  }
}

}  // namespace shoal::tile

std::size_t shoal::detail::for_each_tile(
    std::size_t count, std::size_t item_bytes, const TileOptions& options,
    const std::function<void(std::size_t, std::size_t)>& body) {
  if (options.tile_bytes == 0 || item_bytes == 0 || options.workers.value_or(1) < 1) {
    throw std::invalid_argument(
        "for_each_tile: tile_bytes, item_bytes and workers must be at least 1.");
  }
  tile::Proposal proposal{tile::smallest_tile, tile::smallest_tile, tile::smallest_tile};
  if (!options.tile_bytes && count > tile::smallest_tile / item_bytes) {
    proposal = tile::propose(tile::topology(),
                             options.workers ? *options.workers : tile::workers_beside(1));
  }
  tile::Tiler tiler(item_bytes, options.tile_bytes, proposal);
  tiler.run(0, count, body);
  return tiler.tile_bytes();
}
