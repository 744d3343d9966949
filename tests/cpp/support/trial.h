#pragma once

#include <random>

#include "support/ranks.h"
#include "support/serial.h"

namespace shoal::test {

/// Compares collectives with serial results. All ranks draw the same cases from one seed, and each
/// lays its arrays out in its own way.
class Trial {
 public:
  enum class Layout : std::uint8_t { plain, shared, strided };

  /// Collective.
  Trial(const Group& group, std::size_t most_bytes, std::uint64_t seed = 20261225);

  /// Runs all operations on about `count` elements.
  void run(DType dtype, Op op, std::size_t count);
  /// Runs one or two of them, with any type, reduction and size.
  void run_any();

 private:
  using Sizes = std::vector<std::size_t>;
  static constexpr int kinds = 7;

  void run_kind(int kind, std::size_t count);
  Sizes uneven(std::size_t part);
  std::vector<Bytes> inputs(const Sizes& counts);
  [[nodiscard]] Bytes block(const Bytes& bytes, const Sizes& counts, int rank) const;
  Layout layout();
  void call(const comm::Call& call);
  void check_in_place(comm::Operation operation, const Bytes& input, const Bytes& expected);
  void check(comm::Operation operation, const Bytes& input, const Bytes& expected,
             Sizes in_counts = {}, Sizes out_counts = {});
  void in_place(std::size_t count);
  void gathers(const Sizes& counts, bool counted);
  void scatters(const Sizes& counts, bool counted);
  void all_to_all(const std::vector<Sizes>& matrix, bool counted);

  std::shared_ptr<comm::Communicator> group_;
  int me_;
  int size_;
  std::size_t most_bytes_;
  SharedArray<std::byte> arena_;
  std::mt19937_64 random_;
  DType dtype_{};
  Op op_{};
  int root_ = 0;
};

}  // namespace shoal::test
