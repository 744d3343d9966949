#include "plot/curves.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "plot/chart.h"
#include "plot/words.h"

namespace shoal::plot {
namespace {

using Function = std::function<double(std::uint64_t items)>;

constexpr std::uint64_t most_points = 240;
constexpr std::uint64_t longest_linear = 1000;

double real(std::uint64_t count) { return static_cast<double>(count); }

// The curves are sawtooths, so a point holds the range of all counts up to the next. Among very
// many, the first teeth stand for the rest.
Point point_of(const Function& function, std::uint64_t begin, std::uint64_t end) {
  constexpr std::uint64_t most_samples = 4096;
  Point point{real(begin), function(end - 1), function(end - 1)};
  for (std::uint64_t items = begin; items < std::min(end, begin + most_samples); ++items) {
    const double value = function(items);
    point.low = std::min(point.low, value);
    point.high = std::max(point.high, value);
  }
  return point;
}

Series series_of(std::string name, const Axis& x, const Function& function) {
  const auto last = static_cast<std::uint64_t>(x.high);
  const double ratio = std::pow(x.high, 1.0 / most_points);
  Series series{std::move(name)};
  for (std::uint64_t items = 1; items <= last;) {
    const auto next = x.is_log ? static_cast<std::uint64_t>(real(items) * ratio) : 0;
    const std::uint64_t end = std::clamp(next, items + 1, last + 1);
    series.points.push_back(point_of(function, items, end));
    items = end;
  }
  return series;
}

Chart chart_of(std::string title, const Axis& x, std::vector<Series> series) {
  Axis y{.label = short_number};
  for (const Series& each : series) {
    y.high = std::max(y.high, std::ranges::max(each.points, {}, &Point::high).high * 1.05);
  }
  return {std::move(title), "items", x, y, std::move(series)};
}

}  // namespace

Picture curves(const sched::Model& model) {
  const std::uint64_t workers = model.workers();
  const auto factor = static_cast<std::uint64_t>(model.workload().factor);
  const std::uint64_t last = std::max<std::uint64_t>(model.costs().count(), 2);
  const Axis x{1, real(last), last > longest_linear, short_number};
  const auto naive = [&](std::uint64_t items) { return sched::naive_chunk(items, workers); };
  const auto stdlib = [&](std::uint64_t items) {
    return sched::stdlib_chunk(items, workers, factor);
  };
  const auto both = [&](auto of_items_and_size) {
    return std::vector{
        series_of("naive", x, [&](auto items) { return of_items_and_size(items, naive(items)); }),
        series_of("stdlib", x,
                  [&](auto items) { return of_items_and_size(items, stdlib(items)); })};
  };
  const auto totals = [&](auto items, auto size) {
    return sched::even_totals(items, workers, size);
  };
  const auto ratio = [&](auto items) { return real(naive(items)) / real(stdlib(items)); };
  std::array charts{
      chart_of("Chunk size", x, both([](auto /*items*/, auto size) { return real(size); })),
      chart_of("Chunk count", x,
               both([&](auto items, auto size) { return real(totals(items, size).chunk_count); })),
      chart_of("Ratio of chunk sizes", x, {series_of("naive over stdlib", x, ratio)}),
      chart_of("RDE", x, both([&](auto items, auto size) {
                 return totals(items, 1).makespan / totals(items, size).makespan;
               }))};
  if (x.is_log) charts.front().y = {1, charts.front().y.high, true, short_number};
  charts.back().y = {.low = 0.5, .label = [](double share) { return number(100 * share) + "%"; }};
  return draw_charts(fmt::format("Equal items on {}", count_of(workers, "worker")), charts);
}

}  // namespace shoal::plot
