#pragma once

#include <shoal/grad_sync.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "grad/buckets.h"

namespace shoal::grad {

/// What one rank tells the others between two slices. The bitwise AND of all ranks' words is a
/// report on them all.
class Report {
 public:
  explicit Report(std::size_t gradients);

  void mark(std::size_t index) { words_[index / 64] |= bit(index); }
  /// The rank's caller is blocked: on one gradient, or without one on all.
  void block(std::optional<std::size_t> awaited);

  /// By every rank.
  [[nodiscard]] bool marked(std::size_t index) const {
    return (words_[index / 64] & bit(index)) != 0;
  }
  [[nodiscard]] bool all_blocked() const { return words_.back() != 0; }
  /// The gradients that all ranks have marked here, but not in `earlier`.
  [[nodiscard]] std::vector<std::size_t> marked_since(const Report& earlier) const;
  /// Those that any rank is blocked on.
  [[nodiscard]] std::vector<std::size_t> awaited() const;

  [[nodiscard]] std::span<std::uint64_t> words() { return words_; }

 private:
  static std::uint64_t bit(std::size_t index) { return std::uint64_t{1} << (index % 64); }
  [[nodiscard]] std::size_t half() const { return words_.size() / 2; }

  /// A bit per gradient that is marked, one per gradient that is not awaited, and whether blocked.
  std::vector<std::uint64_t> words_;
};

/// What one all_reduce carries: some neighbours of a bucket, or a stretch of one large gradient.
struct Slice {
  std::size_t bucket = 0;
  std::span<const std::size_t> gradients{};
  DType dtype = DType::float32;
  comm::Range place{};
};

/// The progress of one step. The choice of the next slice depends only on the joint reports, so all
/// ranks make the same one.
class Agenda {
 public:
  /// `layout` must outlive it.
  Agenda(const Layout& layout, std::size_t bucket_bytes, GradOrder order);

  /// Starts the next step with the same buckets.
  void restart();

  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }

  // What this rank knows by itself.

  /// Returns whether that filled a bucket.
  bool mark(std::size_t index);
  [[nodiscard]] const Report& own() const { return own_; }
  [[nodiscard]] std::size_t marked_count() const { return marked_; }
  /// Whether a slice can go, if the other ranks have come as far as this one.
  [[nodiscard]] bool has_offer() const { return full_here_ > 0 || has_next(); }

  // What all ranks know.

  void learn(const Report& joint);
  /// Whether further reports could change anything.
  [[nodiscard]] bool needs_reports() const { return agreed_ < layout_->gradients.size(); }
  [[nodiscard]] bool has_next() const { return !eligible_.empty(); }
  /// There must be one.
  [[nodiscard]] Slice next() const;
  void finish(const Slice& slice);
  [[nodiscard]] bool done(std::size_t index) const { return progress_[index].done; }
  [[nodiscard]] std::size_t done_count() const { return done_; }

 private:
  struct Progress {
    std::size_t bytes = 0;
    bool done = false;
  };
  /// How many of a bucket's gradients have reached each stage.
  struct Tally {
    std::size_t marked = 0;
    std::size_t agreed = 0;
    std::size_t done = 0;
  };

  [[nodiscard]] bool can_go(std::size_t index) const {
    return joint_.marked(index) && !done(index);
  }

  const Layout* layout_;
  std::size_t slice_bytes_;
  GradOrder order_;
  std::vector<Bucket> buckets_;
  std::vector<std::size_t> bucket_of_;

  Report own_;
  Report joint_;
  std::vector<Progress> progress_;
  std::vector<Tally> tallies_;
  std::set<std::size_t> eligible_;  ///< Buckets with a slice that can go.
  std::size_t marked_ = 0;
  std::size_t agreed_ = 0;
  std::size_t done_ = 0;
  std::size_t full_here_ = 0;  ///< Unfinished buckets that this rank has filled.
};

}  // namespace shoal::grad
