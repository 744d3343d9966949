#include "grad/node_sum.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/copy.h"
#include "kernels/partial.h"
#include "os/rounding.h"
#include "os/sparse_file.h"

namespace shoal::grad {

// The board has the Header, each rank's announcement, each tile's Progress, and then each tile's
// slots by rank. Counts only rise, so nothing is cleared between steps.
struct NodeSum::Header {
  os::Bell bell;
  alignas(64) std::atomic<std::uint64_t> opened;  ///< Tiles that some rank has posted.
  std::atomic<std::uint64_t> news;  ///< Rises when a tile is opened, posted by all, or summed.
};

struct alignas(64) NodeSum::Progress {
  std::atomic<std::uint64_t> posts;
  std::atomic<std::uint64_t> claimed;  ///< The last step in which a rank has begun to add it up.
  std::atomic<std::uint64_t> summed;
};

namespace {

constexpr std::size_t line_bytes = 64;
constexpr std::size_t header_bytes = 2 * line_bytes;
constexpr std::uint64_t no_slot = std::numeric_limits<std::uint64_t>::max();
constexpr std::size_t all_misses = std::numeric_limits<std::size_t>::max();

// Tiles mostly end in the order of their posts, so a look in passing need not go through them all.
constexpr std::size_t misses_in_passing = 64;

constexpr os::Seconds least_patience{0.05};

}  // namespace

std::vector<NodeSum::Tile> NodeSum::cut(const Layout& layout, std::size_t tile_bytes) {
  std::vector<Tile> tiles;
  for (std::size_t index = 0; index < layout.gradients.size(); ++index) {
    const comm::Range place = layout.gradients[index].place;
    for (std::size_t at = 0; at == 0 || at < place.bytes; at += tile_bytes) {
      tiles.push_back({index, {place.offset + at, std::min(tile_bytes, place.bytes - at)}});
    }
  }
  return tiles;
}

NodeSum::NodeSum(std::shared_ptr<comm::Communicator> node, Layout layout, std::size_t divisor,
                 SumSizes sizes)
    : node_(std::move(node)),
      rank_(node_->rank()),
      ranks_(comm::index(node_->size())),
      layout_(std::move(layout)),
      divisor_(divisor),
      sizes_(sizes),
      tiles_(cut(layout_, sizes.tile)),
      outbox_stride_(
          os::round_up(2 * (layout_.bytes + (tiles_.size() * line_bytes)), os::page_size())),
      sums_(std::make_shared<NodeArray>(*node_, layout_.bytes, layout_.bytes)),
      board_(*node_,
             header_bytes + (ranks_ * line_bytes) +
                 (tiles_.size() * (sizeof(Progress) + (ranks_ * sizeof(std::uint64_t)))),
             0),
      outboxes_(*node_, ranks_ * outbox_stride_, ranks_ * std::min(sizes.lead, layout_.bytes)),
      // Much would only push the backward pass out of the caches before anybody read it.
      copy_(layout_.bytes > sizes.lead ? kernels::copy_uncached : kernels::copy),
      totals_(2 * sizes.tile),
      summed_(layout_.gradients.size()) {
  static_assert(sizeof(Header) == header_bytes);
  for (std::size_t tile = 0; tile < tiles_.size(); ++tile) {
    if (tiles_[tile].gradient == first_tiles_.size()) first_tiles_.push_back(tile);
  }
  first_tiles_.push_back(tiles_.size());
}

NodeSum::Header& NodeSum::header() const { return *reinterpret_cast<Header*>(board_.data()); }

std::atomic<std::uint64_t>& NodeSum::announced(int rank) const {
  return *reinterpret_cast<std::atomic<std::uint64_t>*>(board_.data() + header_bytes +
                                                        (comm::index(rank) * line_bytes));
}

NodeSum::Progress& NodeSum::progress(std::size_t tile) const {
  return reinterpret_cast<Progress*>(board_.data() + header_bytes + (ranks_ * line_bytes))[tile];
}

std::uint64_t& NodeSum::slot_of(std::size_t tile, int rank) const {
  auto* const slots = reinterpret_cast<std::uint64_t*>(&progress(tiles_.size()));
  return slots[(tile * ranks_) + comm::index(rank)];
}

std::byte* NodeSum::outbox_of(int rank) const {
  return outboxes_.data() + (comm::index(rank) * outbox_stride_);
}

void NodeSum::announce() {
  node_->check_process();
  const bool is_new = !announced_at_;
  announced_at_ = os::Clock::now();
  if (!is_new) return;
  announced(rank_).store(step_, std::memory_order_relaxed);  // It publishes nothing else.
  header().bell.ring();
}

void NodeSum::post(std::size_t index, const std::byte* gradient) {
  node_->check_process();
  if (!announced_at_) announce();
  const std::size_t start = layout_.gradients[index].place.offset;
  for (std::size_t tile = first_tiles_[index]; tile < first_tiles_[index + 1]; ++tile) {
    post_tile(tile, gradient != nullptr ? gradient + (tiles_[tile].place.offset - start) : nullptr);
  }
  header().bell.ring();
  settle_all(Whose::own, misses_in_passing);
}

void NodeSum::post_tile(std::size_t tile, const std::byte* from) {
  const std::size_t bytes = tiles_[tile].place.bytes;
  Progress& state = progress(tile);
  if (from != nullptr && outbox_.in_use() >= sizes_.lead) make_room();
  // Acquire, here and below: pairs with the release of each post, after which its slot is read.
  const bool adds_now =
      owns(tile) && state.posts.load(std::memory_order_acquire) == all_posts() - 1;
  std::uint64_t slot = no_slot;
  if (adds_now) {
    state.claimed.store(step_, std::memory_order_relaxed);  // Published by the post.
  } else if (from != nullptr && bytes > 0) {
    slot = outbox_.take(os::round_up(bytes, line_bytes));
    copy_(outbox_of(rank_) + slot, from, bytes);
  }
  slot_of(tile, rank_) = slot;
  const std::uint64_t earlier = state.posts.fetch_add(1, std::memory_order_acq_rel) % ranks_;
  ++posts_;
  if (earlier == 0) header().opened.fetch_add(1, std::memory_order_relaxed);
  // Release, as for all news: a rank that has read the count sees what it tells of.
  if (earlier == 0 || earlier == ranks_ - 1) header().news.fetch_add(1, std::memory_order_release);
  if (!adds_now) return open_.push_back({tile, slot});
  add_up(tile, from);
  count_summed(tiles_[tile].gradient);
}

void NodeSum::add_up(std::size_t tile, const std::byte* own) {
  const auto& [gradient, place] = tiles_[tile];
  sources_.assign(1, nullptr);
  for (int rank = 0; rank < node_->size(); ++rank) {
    if (rank == rank_ && own != nullptr) {
      sources_.push_back(own);
    } else if (const std::uint64_t slot = slot_of(tile, rank); slot != no_slot) {
      sources_.push_back(outbox_of(rank) + slot);
    }
  }
  std::byte* const sum = sums_->data() + place.offset;
  if (sources_.size() == 1) {
    std::memset(sum, 0, place.bytes);
  } else {
    const DType dtype = layout_.gradients[gradient].dtype;
    const std::size_t count = place.bytes / kernels::size_of(dtype);
    const kernels::Partial mean(dtype, Op::avg, divisor_);
    std::byte* const total = totals_.data();
    mean.fold(total, nullptr, sources_, count);
    mean.conclude(mean.widens() ? sum : total, total, count);
    if (!mean.widens()) copy_(sum, total, place.bytes);
  }
  // Release: pairs with the acquire in settle(), after which a slot is reused and the sum is sent.
  progress(tile).summed.store(step_, std::memory_order_release);
  header().news.fetch_add(1, std::memory_order_release);
}

void NodeSum::count_summed(std::size_t gradient) {
  const bool is_whole = ++summed_[gradient] == first_tiles_[gradient + 1] - first_tiles_[gradient];
  if (is_whole && tell_) tell_(gradient);
}

// Returns whether this rank is done with the tile.
bool NodeSum::settle(const Posted& posted, Whose whose) {
  Progress& state = progress(posted.tile);
  if (state.summed.load(std::memory_order_acquire) != step_) {
    std::uint64_t last = step_ - 1;
    if ((whose == Whose::own && !owns(posted.tile)) ||
        state.posts.load(std::memory_order_acquire) != all_posts() ||
        !state.claimed.compare_exchange_strong(last, step_, std::memory_order_relaxed)) {
      return false;
    }
    add_up(posted.tile, nullptr);
    header().bell.ring();
  }
  const auto& [gradient, place] = tiles_[posted.tile];
  if (posted.slot != no_slot) outbox_.give_back(posted.slot, os::round_up(place.bytes, line_bytes));
  count_summed(gradient);
  return true;
}

void NodeSum::settle_all(Whose whose, std::size_t most_misses) {
  auto kept = open_.begin();
  auto next = open_.begin();
  for (std::size_t misses = 0; next != open_.end() && misses < most_misses; ++next) {
    if (settle(*next, whose)) continue;
    *kept++ = *next;
    ++misses;
  }
  open_.erase(kept, next);
}

// Only a rank that has posted all that anybody has waits. Any other would wait for one that is
// ahead, or that goes another way through the model. A peer may also be blocked on this rank, as in
// a synchronised batch norm. So this one waits no longer than it has worked.
void NodeSum::make_room() {
  while (!is_out_of_patience_) {
    const std::uint64_t seen = header().news.load(std::memory_order_acquire);
    settle_all(Whose::own, all_misses);
    if (outbox_.in_use() >= sizes_.lead) settle_all(Whose::any, all_misses);
    if (outbox_.in_use() < sizes_.lead) return;
    if (header().opened.load(std::memory_order_relaxed) > posts_) return;
    header().bell.ring();
    const auto start = os::Clock::now();
    const os::Seconds worked = start - announced_at_.value_or(start);
    if (!wait_for_announcements()) {
      is_out_of_patience_ = !wait_for_news(seen, std::max(worked, least_patience));
    }
  }
}

bool NodeSum::wait_for_news(std::uint64_t seen, os::Seconds patience) {
  bool is_over = false;
  os::wait_until(
      header().bell,
      [&] { return is_over || header().news.load(std::memory_order_relaxed) != seen; },
      [&](os::Seconds waited) {
        is_over = waited >= patience || !node_->health().departures().empty();
      });
  return !is_over;
}

// A rank may be writing a checkpoint, say. Without this wait, each of the others would stage all of
// its gradients meanwhile. Returns whether there was a wait.
bool NodeSum::wait_for_announcements() {
  std::vector<int> missing;
  const auto have_all_come = [&] {
    missing.clear();
    for (int rank = 0; rank < node_->size(); ++rank) {
      if (announced(rank).load(std::memory_order_relaxed) < step_) missing.push_back(rank);
    }
    return missing.empty();
  };
  if (have_all_come()) return false;
  comm::Health& health = node_->health();
  const std::string where = fmt::format(R"(DataParallel.backward on group "{}")", node_->name());
  comm::Deadline deadline(health.timeouts());
  comm::Stall stall;
  os::wait_until(header().bell, have_all_come, [&](os::Seconds waited) {
    health.check_deadlock(stall, waited, [&] { return health.wait_for(missing, where); });
    for (const comm::Departure& gone : health.departures()) {
      health.report({comm::FailureKind::peer, gone.rank, fmt::format("{}: {}.", where, gone.how)});
    }
    if (const auto late = deadline.check(waited, where, missing, true)) health.report(*late);
    if (health.broken()) health.raise();
  });
  return true;
}

void NodeSum::help() {
  std::uint64_t seen = 0;
  do {
    seen = header().news.load(std::memory_order_acquire);
    settle_all(Whose::own, all_misses);
    settle_all(Whose::any, all_misses);
  } while (!open_.empty() && wait_for_news(seen, least_patience));
}

void NodeSum::end_step() {
  settle_all(Whose::own, all_misses);
  settle_all(Whose::any, all_misses);
  node_->run({.operation = comm::Operation::wait}, [](comm::Collectives& all) { all.barrier(); });
  settle_all(Whose::any, all_misses);

  const std::size_t used = os::round_up(outbox_.end(), os::page_size());
  if (touched_ > 2 * std::max(used, sizes_.lead)) {
    os::punch_hole(outboxes_.file(), (comm::index(rank_) * outbox_stride_) + used, touched_ - used);
    touched_ = 0;
  }
  touched_ = std::max(touched_, used);
  outbox_ = {};
  std::ranges::fill(summed_, 0);
  announced_at_.reset();
  is_out_of_patience_ = false;
  ++step_;
}

}  // namespace shoal::grad
