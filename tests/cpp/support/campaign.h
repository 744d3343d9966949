#pragma once

#include <cstdint>
#include <functional>
#include <random>

namespace shoal::test {

/// What happens to a process at a random moment.
enum class Fault : std::uint8_t {
  kill,
  pause,   ///< It is stopped, and continued a little later.
  freeze,  ///< It is stopped until others have given up on it.
};

/// Draws from a seed, in the same way with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::uint64_t bits() { return random_(); }
  int below(int end) { return static_cast<int>(bits() % static_cast<std::uint64_t>(end)); }
  bool one_in(int count) { return below(count) == 0; }
  /// Freezes are rare, since each takes a timeout.
  Fault fault() {
    const int draw = below(16);
    if (draw == 0) return Fault::freeze;
    return draw < 6 ? Fault::pause : Fault::kill;
  }
  void sleep_up_to(int microseconds);

 private:
  std::mt19937_64 random_;
};

/// Calls `suffer` with SHOAL_TEST_FAULTS seeds from SHOAL_TEST_SEED on, until the test fails.
void for_each_seed(const std::function<void(std::uint64_t)>& suffer);

}  // namespace shoal::test
