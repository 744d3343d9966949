#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "comm/communicator.h"
#include "grad/buckets.h"
#include "grad/node_array.h"
#include "grad/outbox.h"
#include "os/wait.h"

namespace shoal::grad {

struct SumSizes {
  std::size_t tile = std::size_t{256} << 10U;
  /// How many bytes a rank stages before it waits for slower ones.
  std::size_t lead = std::size_t{8} << 20U;
};

/// Adds up the gradients of a node's ranks in one array, while backward is still making them.
///
/// The array is cut into tiles, which are dealt to the ranks. A rank copies each tile of a gradient
/// to its outbox, and can then free the gradient. Once all ranks have posted a tile, its owner adds
/// them up in rank order, the next time that it comes by. A rank that has to wait does that for
/// other owners, so nobody depends on a rank that is computing. The bits do not depend on who adds.
///
/// Ranks may post gradients in different orders. A wait for room can always end without the room,
/// so the order may cost memory, but cannot cause a deadlock.
class NodeSum {
 public:
  /// Collective on `node`, whose ranks share a node. The sums are divided by `divisor`.
  NodeSum(std::shared_ptr<comm::Communicator> node, Layout layout, std::size_t divisor,
          SumSizes sizes);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  /// A tile changes only after all ranks have posted it.
  [[nodiscard]] const std::shared_ptr<NodeArray>& sums() const { return sums_; }

  /// `tell` is given each gradient once in a step, when this rank learns that its sum is there.
  void on_summed(std::function<void(std::size_t)> tell) { tell_ = std::move(tell); }

  /// Says that this rank is on its way to post. Until then, others wait for it without a limit.
  void announce();
  /// Once in a step for each gradient. Null counts as zeros.
  void post(std::size_t index, const std::byte* gradient);
  /// After the last post: adds up tiles for as long as the others keep posting.
  void help();
  /// Collective, once all ranks are known to have posted all. Then the sums are there.
  void end_step();

 private:
  struct Tile {
    std::size_t gradient;
    comm::Range place;
  };
  struct Posted {
    std::size_t tile;
    std::size_t slot;
  };
  struct Header;
  struct Progress;
  enum class Whose : std::uint8_t { own, any };

  static std::vector<Tile> cut(const Layout& layout, std::size_t tile_bytes);

  [[nodiscard]] Header& header() const;
  [[nodiscard]] std::atomic<std::uint64_t>& announced(int rank) const;
  [[nodiscard]] Progress& progress(std::size_t tile) const;
  [[nodiscard]] std::uint64_t& slot_of(std::size_t tile, int rank) const;
  [[nodiscard]] std::byte* outbox_of(int rank) const;
  [[nodiscard]] std::uint64_t all_posts() const { return step_ * ranks_; }
  [[nodiscard]] bool owns(std::size_t tile) const { return tile % ranks_ == comm::index(rank_); }

  void post_tile(std::size_t tile, const std::byte* from);
  void add_up(std::size_t tile, const std::byte* own);
  void count_summed(std::size_t gradient);
  bool settle(const Posted& posted, Whose whose);
  void settle_all(Whose whose, std::size_t most_misses);
  void make_room();
  bool wait_for_news(std::uint64_t seen, os::Seconds patience);
  bool wait_for_announcements();

  std::shared_ptr<comm::Communicator> node_;
  int rank_;
  std::size_t ranks_;
  Layout layout_;
  std::size_t divisor_;
  SumSizes sizes_;
  std::vector<Tile> tiles_;
  std::vector<std::size_t> first_tiles_;  ///< Of each gradient, and then the number of all.
  std::size_t outbox_stride_;
  std::shared_ptr<NodeArray> sums_;
  NodeArray board_;
  NodeArray outboxes_;
  std::function<void(std::size_t)> tell_;
  std::vector<const std::byte*> sources_;
  void (*copy_)(std::byte*, const std::byte*, std::size_t);
  std::vector<std::byte> totals_;
  std::size_t touched_ = 0;  ///< Of its outbox, since it last gave memory back.

  // Of the step.
  std::uint64_t step_ = 1;
  std::uint64_t posts_ = 0;  ///< Of tiles, in all steps.
  std::optional<os::Clock::time_point> announced_at_;
  Outbox outbox_;
  std::vector<Posted> open_;         ///< Not yet seen to be summed, oldest first.
  std::vector<std::size_t> summed_;  ///< How many tiles of each gradient.
  bool is_out_of_patience_ = false;
};

}  // namespace shoal::grad
