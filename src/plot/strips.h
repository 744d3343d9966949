#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plot/axis.h"
#include "sched/model/schedule.h"

// What both forms of a schedule's picture show.
namespace shoal::plot {

/// Neighbouring chunks alternate. Those that are too short to tell apart are a blur.
enum class Tone : std::uint8_t { odd, even, blur };

/// A part of a row, in columns. Its shares are those of its time.
struct Strip {
  int left;
  int right;
  double busy;
  double overhead;
  Tone tone;
  bool opens_chunk;
  bool opens_item;  ///< One that is wide enough to show.
};

/// `lane` over `columns`. What is narrower than `grain` of them is joined with its neighbours.
std::vector<Strip> strips_of(const sched::Lane& lane, const Axis& time, int columns, int grain);

/// The rows of one node.
struct Band {
  std::string title;  ///< Empty if the schedule has one node.
  std::vector<std::size_t> workers;
};

/// All workers, or else a sample of the nodes, and of each one's workers. A sample goes from the
/// first to finish to the last. A title counts as `title_rows` of the `at_most` rows.
std::vector<Band> bands_to_show(const sched::Schedule& schedule, std::size_t at_most,
                                std::size_t title_rows);
std::size_t count_rows(const std::vector<Band>& bands);

/// The share of the makespan for which a worker has had a CPU, if the schedule is measured.
std::string cpu_of(const sched::Schedule& schedule, std::size_t worker);

/// When the first worker has run out of items for good.
double start_of_tail(const sched::Schedule& schedule);

/// Such as "stdlib: 13 chunks of 4".
std::string title_of(const sched::Schedule& schedule);
/// Its makespan and efficiencies, and how many of its workers are `shown` if not all.
std::string figures_of(const sched::Schedule& schedule, std::size_t shown);

}  // namespace shoal::plot
