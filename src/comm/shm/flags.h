#pragma once

#include <cstdint>
#include <optional>

#include "comm/shm/segment.h"
#include "comm/shm/tree.h"

namespace shoal::comm {

/// How a rank says that it has come to an exchange or a step, and learns that all have. Nothing
/// here waits. A few ranks read each other's flags; many use a Tree.
class Flags {
 public:
  /// A point that all ranks pass.
  struct Mark {
    enum class Kind : std::uint8_t { exchange, step };
    Kind kind;
    std::uint64_t number;
  };

  explicit Flags(const Segment& segment) : segment_(segment) {}

  /// All ranks must call it between the same two exchanges.
  void use_tree(const TreeShape& shape) { tree_.emplace(segment_, shape); }
  [[nodiscard]] const Tree* tree() const { return tree_ ? &*tree_ : nullptr; }

  /// Publishes this rank's header, and all that it has written before. `ring` must follow.
  void open(std::uint64_t exchange, const Tree::Cargo& cargo, os::FunctionRef<void()> conclude) {
    Header& mine = segment_.header(segment_.local_rank(), exchange);
    count_write(&mine);
    // Release: pairs with the acquire in has_passed(), after which peers read the header and the
    // first window.
    mine.flag.store(exchange << Header::difference_bits, std::memory_order_release);
    if (!tree_) return;
    was_last_ = tree_->open(exchange, cargo, conclude);
    segment_.home().climbed.value.store(exchange, std::memory_order_release);
  }

  /// Publishes this rank's writes. `ring` must follow.
  void arrive(std::uint64_t step) {
    if (tree_) was_last_ = tree_->arrive(step);
    count_write(&segment_.home().steps);
    // Release: pairs with the acquire in has_passed(), after which peers read or reuse windows.
    segment_.home().steps.value.store(step, std::memory_order_release);
  }

  /// Sleepers all wait for every rank, so only the last to arrive has anything to tell them. Of
  /// ranks that arrive together, the fence in has_sleepers() lets at least one see all the others.
  void ring(Mark mark) const {
    if (tree_ && !was_last_) return;
    os::Bell& bell = segment_.control().bell;
    if (int next = 0; bell.has_sleepers() && have_all_passed(mark, next)) bell.wake();
  }

  /// Whether that rank has done all of its part for `mark`.
  [[nodiscard]] bool has_passed(int rank, Mark mark) const {
    const Home& home = segment_.home(rank);
    if (mark.kind == Mark::Kind::step) return read(home.steps.value) >= mark.number;
    if (tree_) return read(home.climbed.value) >= mark.number;
    return exchange_in(home.headers[mark.number % slot_count]) >= mark.number;
  }

  /// `next` starts at zero, and saves a later look from reading the same flags again.
  [[nodiscard]] bool have_all_passed(Mark mark, int& next) const {
    if (tree_) {
      return mark.number <= (mark.kind == Mark::Kind::step ? read(tree_->steps().value)
                                                           : exchange_in(tree_->top(mark.number)));
    }
    // This rank's own flag is skipped: its line may be in a peer's cache by now.
    while (next < segment_.local_size() &&
           (next == segment_.local_rank() || has_passed(next, mark))) {
      ++next;
    }
    return next == segment_.local_size();
  }

 private:
  static std::uint64_t read(const std::atomic<std::uint64_t>& flag) {
    const std::uint64_t value = flag.load(std::memory_order_acquire);
    count_read(&flag);
    return value;
  }
  static std::uint64_t exchange_in(const Header& header) {
    return read(header.flag) >> Header::difference_bits;
  }

  const Segment& segment_;
  std::optional<Tree> tree_;
  bool was_last_ = false;
};

}  // namespace shoal::comm
