// Fits y = 3x + 2 by gradient descent, with the points dealt among the ranks.
//
//   shoal run -n 4 ./line_fit
#include <shoal/shoal.h>

#include <array>
#include <cstdio>
#include <exception>

namespace {

constexpr int points = 10000;

std::array<double, 2> fit(const shoal::Group& world) {
  std::array<double, 2> line{};  // Slope and intercept.
  for (int step = 0; step < 500; ++step) {
    std::array<double, 2> gradient{};
    for (int point = world.rank(); point < points; point += world.size()) {
      const double x = static_cast<double>(point) / points;
      const double error = (line[0] * x) + line[1] - ((3 * x) + 2);
      gradient[0] += error * x;
      gradient[1] += error;
    }
    world.all_reduce(gradient);
    line[0] -= gradient[0] / points;
    line[1] -= gradient[1] / points;
  }
  return line;
}

}  // namespace

int main() {
  try {
    const shoal::Group world = shoal::world();
    const auto [slope, intercept] = fit(world);
    if (world.rank() == 0)
      std::printf("%d ranks: y = %.3f x + %.3f\n", world.size(), slope, intercept);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
