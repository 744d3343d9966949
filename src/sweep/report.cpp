#include "sweep/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "os/text.h"
#include "plot/chart.h"
#include "plot/words.h"

namespace shoal::sweep {
namespace {

constexpr std::array<std::pair<Varied, Scaling>, 4> experiments{{{Varied::tile, Scaling::weak},
                                                                 {Varied::tile, Scaling::strong},
                                                                 {Varied::array, Scaling::weak},
                                                                 {Varied::array, Scaling::strong}}};

std::string bytes(std::uint64_t count) { return os::format_bytes(static_cast<double>(count)); }

std::string processes(int count) {
  return fmt::format("{} process{}", count, count == 1 ? "" : "es");
}

const char* name_of(Kernel kernel) { return kernel == Kernel::reused ? "reused" : "fresh"; }

std::string title_of(const Sweep& sweep, Varied varied, Scaling scaling) {
  const std::string what =
      varied == Varied::tile ? bytes(sweep.array_bytes) + " in tiles" : "A whole array";
  return what + (scaling == Scaling::weak ? ", for each (weak)" : ", divided (strong)");
}

plot::Cells cells_of(const Sweep& sweep, const Row& row) {
  const Sample& sample = row.sample;
  return {bytes(row.size),
          name_of(row.load.kernel),
          std::to_string(row.load.processes),
          plot::duration(row.seconds()),
          fmt::format("{:.1f}", row.throughput() / 1e9),
          fmt::format("{:.0f}%", 100 * row.throughput() / sweep.memory_limit),
          fmt::format("{:.2f}x", sweep.compute_slowdown.at(row.load.processes)),
          fmt::format("{:.0f}", sample.switches),
          fmt::format("{:.1f}", sample.faults * (1U << 20U)),
          sample.misses ? fmt::format("{:.1f}", *sample.misses * 1024) : "unavailable"};
}

plot::Chart chart_of(const Sweep& sweep, Varied varied, Scaling scaling, Kernel kernel) {
  const auto label = [](double size) { return os::format_bytes(std::round(size)); };
  plot::Chart chart{
      .title = fmt::format("{}, {} output", title_of(sweep, varied, scaling), name_of(kernel)),
      .across = varied == Varied::tile ? "tile size" : "array size",
      .x = {static_cast<double>(sweep.rows.front().size), static_cast<double>(sweep.array_bytes),
            true, label, 2},
      .y = {.high = 0, .label = plot::short_number}};
  for (const int count : sweep.processes) {
    plot::Series& series = chart.series.emplace_back(plot::Series{processes(count)});
    for (const Row& row : sweep.rows) {
      if (row.varied != varied) continue;
      const double speed = row.throughput() / 1e9;
      chart.y.high = std::max(chart.y.high, 1.1 * speed);
      if (row.scaling == scaling && row.load.kernel == kernel && row.load.processes == count) {
        series.points.push_back({static_cast<double>(row.size), speed, speed});
      }
    }
  }
  return chart;
}

}  // namespace

std::string sweep_tables(const Sweep& sweep, const os::Topology& topology) {
  std::string text;
  for (const auto& [varied, scaling] : experiments) {
    std::vector<plot::Cells> table{{varied == Varied::tile ? "Tile" : "Array", "Output",
                                    "Processes", "Time", "GB/s", "Of limit", "Compute",
                                    "Switches/s", "Faults/MiB", "Misses/KiB"}};
    for (const Row& row : sweep.rows) {
      if (row.varied == varied && row.scaling == scaling) table.push_back(cells_of(sweep, row));
    }
    text += fmt::format("{}\n{}\n", title_of(sweep, varied, scaling), plot::table(table));
  }
  std::vector<std::string> caches;
  for (const auto& cache : topology.caches) {
    caches.push_back(fmt::format("{} L{} of {}", cache.count, cache.level, bytes(cache.bytes)));
  }
  if (caches.empty()) caches.emplace_back("unknown");
  const Advice advice = advise(sweep, topology);
  return fmt::format(
      "{}Time is for one pass, as the median of {}. GB/s counts the input of all processes.\n"
      "The limit is {:.1f} GB/s, read from memory by {}.\n"
      "Compute is the slowdown of a loop that uses no memory, at that many processes.\n"
      "Caches: {}.\n\nRecommended: tiles of {} (tile_bytes={}), on {}.\n",
      text, plot::count_of(static_cast<std::uint64_t>(sweep.rounds), "round"),
      sweep.memory_limit / 1e9, processes(sweep.processes.back()), fmt::join(caches, ", "),
      bytes(advice.tile_bytes), advice.tile_bytes, processes(advice.processes));
}

std::string sweep_svg(const Sweep& sweep, const os::Topology& topology) {
  std::vector<plot::Chart> charts;
  for (const auto& [varied, scaling] : experiments) {
    for (const Kernel kernel : {Kernel::reused, Kernel::fresh}) {
      charts.push_back(chart_of(sweep, varied, scaling, kernel));
      for (const auto& cache : topology.caches) {
        charts.back().marks.push_back(
            {static_cast<double>(cache.bytes), fmt::format("L{}", cache.level)});
      }
    }
  }
  const std::string title = fmt::format(
      "Complex conjugation, in GB/s of all processes. Memory can be read at {:.1f} GB/s.",
      sweep.memory_limit / 1e9);
  return plot::draw_charts(title, charts).svg;
}

}  // namespace shoal::sweep
