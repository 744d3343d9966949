#include "comm/shm/hierarchy.h"

#include <algorithm>
#include <optional>

#include "comm/core/blocks.h"

namespace shoal::comm {
namespace {

Place place_of_core(const os::Topology::Core& core) {
  return {core.package, core.numa_node, core.cache};
}

struct Subtree {
  TreeShape::Branch top;
  int spare;  ///< A rank below it that houses no junction.
};

// Joins `parts` under as few levels of junctions as `fan_in` allows.
Subtree unite(std::vector<Subtree> parts, std::size_t fan_in, TreeShape& shape) {
  while (parts.size() > 1) {
    const std::size_t count = divide_up(parts.size(), fan_in);
    std::vector<Subtree> above;
    for (std::size_t number = 0; number < count; ++number) {
      const std::size_t first = number * parts.size() / count;
      const std::size_t end = (number + 1) * parts.size() / count;
      if (end - first == 1) {
        above.push_back(parts[first]);
        continue;
      }
      TreeShape::Junction junction{.host = parts[first].spare, .branches = {}};
      for (std::size_t at = first; at < end; ++at) junction.branches.push_back(parts[at].top);
      above.push_back({{junction.host, true}, parts[first + 1].spare});
      shape.junctions.push_back(std::move(junction));
    }
    parts = std::move(above);
  }
  return parts.front();
}

}  // namespace

Place place_of(const os::Topology& machine, const os::CpuMask& cpus) {
  std::optional<Place> place;
  for (const os::Topology::Core& core : machine.cores) {
    if (std::ranges::none_of(core.cpus, [&](int cpu) { return cpus[index(cpu)]; })) continue;
    const Place here = place_of_core(core);
    const Place before = place.value_or(here);
    const auto common = [&](int Place::* part) {
      return before.*part == here.*part ? here.*part : -1;
    };
    place = {common(&Place::socket), common(&Place::numa_node), common(&Place::cache)};
  }
  return place.value_or(Place{});
}

std::vector<Place> spread_over(const os::Topology& machine, int ranks) {
  std::vector<Place> places;
  for (std::size_t rank = 0; rank < index(ranks); ++rank) {
    places.push_back(place_of_core(machine.cores[rank * machine.cores.size() / index(ranks)]));
  }
  return places;
}

std::vector<Team> teams_at(std::span<const Place> places, Level level) {
  std::vector<Team> teams;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    const auto found = std::ranges::find(teams, places[index(rank)].within(level), [&](auto& team) {
      return places[index(team.front())].within(level);
    });
    (found != teams.end() ? *found : teams.emplace_back()).push_back(rank);
  }
  return teams;
}

std::vector<Team> runs_at(std::span<const Place> places, Level level) {
  std::vector<Team> runs;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    if (rank == 0 || places[index(rank)].within(level) != places[index(rank - 1)].within(level)) {
      runs.emplace_back();
    }
    runs.back().push_back(rank);
  }
  return runs;
}

TreeShape::TreeShape(std::span<const Place> places, int fan_in) {
  std::vector<Subtree> subtrees;
  for (int rank = 0; rank < std::ssize(places); ++rank) subtrees.push_back({{rank, false}, rank});
  for (const Level level : {Level::cache, Level::numa_node, Level::socket, Level::machine}) {
    std::vector<Place> of_subtrees;
    for (const Subtree& each : subtrees) of_subtrees.push_back(places[index(each.spare)]);
    std::vector<Subtree> above;
    for (const Team& team : teams_at(of_subtrees, level)) {
      std::vector<Subtree> parts;
      for (const int member : team) parts.push_back(subtrees[index(member)]);
      above.push_back(unite(std::move(parts), index(fan_in), *this));
    }
    subtrees = std::move(above);
  }
}

std::vector<TreeShape::Junction> TreeShape::path_of(int rank) const {
  std::vector<Junction> path;
  Branch below{rank, false};
  for (const Junction& junction : junctions) {
    const auto is_below = [&](Branch each) {
      return each.rank == below.rank && each.is_junction == below.is_junction;
    };
    if (std::ranges::none_of(junction.branches, is_below)) continue;
    path.push_back(junction);
    below = {junction.host, true};
  }
  return path;
}

}  // namespace shoal::comm
