#include "comm/deadlock/wait_graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "os/text.h"

namespace shoal::comm {
namespace {

// A report is a series of fields, which are numbers and text in turn. None is empty.
constexpr std::string_view field_end{"\0", 1};

// A failure's message has room for this many, with long names.
constexpr std::size_t most_lines = 10;

std::string field_of(std::string_view text) {
  return fmt::format(" {}{}", text.substr(0, text.find(field_end)), field_end);
}

std::vector<std::uint64_t> numbers_in(std::string_view field) {
  std::vector<std::uint64_t> numbers;
  for (const std::string_view word : os::split(field)) {
    numbers.push_back(os::parse_integer<std::uint64_t>(word).value_or(0));
  }
  return numbers;
}

bool is_held_up_by(const Wait& wait, int pid, const WaitReports& reports) {
  const auto found = reports.find(pid);
  if (found == reports.end()) return false;
  return wait.joining == 0 ||
         std::ranges::count(found->second.waits, wait.joining, &Wait::joining) == 0;
}

bool is_stuck(const Wait& wait, const WaitReports& reports) {
  const auto holds_up = [&](int pid) { return is_held_up_by(wait, pid, reports); };
  return wait.for_any ? !wait.pids.empty() && std::ranges::all_of(wait.pids, holds_up)
                      : std::ranges::any_of(wait.pids, holds_up);
}

using Edges = std::multimap<int, int>;

Edges edges_of(const WaitReports& reports, bool reversed) {
  Edges edges;
  for (const auto& [pid, report] : reports) {
    for (const Wait& wait : report.waits) {
      for (const int other : wait.pids) {
        if (is_held_up_by(wait, other, reports)) {
          edges.emplace(reversed ? other : pid, reversed ? pid : other);
        }
      }
    }
  }
  return edges;
}

// Depth first, so that each process follows one that waits for it. `start` is the first.
std::vector<int> reachable(int start, const Edges& edges) {
  std::vector<int> order;
  std::set<int> seen;
  for (std::vector<int> open{start}; !open.empty();) {
    const int pid = open.back();
    open.pop_back();
    if (!seen.insert(pid).second) continue;
    order.push_back(pid);
    for (auto [first, edge] = edges.equal_range(pid); edge != first;) {
      open.push_back((--edge)->second);
    }
  }
  return order;
}

void keep_only(WaitReports& reports, const std::vector<int>& pids) {
  const std::set<int> kept(pids.begin(), pids.end());
  std::erase_if(reports, [&](const auto& entry) { return !kept.contains(entry.first); });
}

}  // namespace

std::string WaitReport::encode() const {
  std::string text = field_of(fmt::format("{} {} {}", epoch, round, static_cast<int>(threads)));
  text += field_of(actor);
  for (const Wait& wait : waits) {
    text += field_of(fmt::format("{:d} {:d} {} {} {}", wait.for_any, wait.is_send, wait.joining,
                                 wait.timeout, fmt::join(wait.pids, " ")));
    text += field_of(wait.text);
  }
  return text;
}

std::optional<WaitReport> WaitReport::decode(std::string_view text) {
  const std::vector<std::string_view> fields = os::split(text, field_end);
  if (fields.empty()) return std::nullopt;
  const std::vector<std::uint64_t> head = numbers_in(fields[0]);
  WaitReport report{head.at(0), head.at(1), static_cast<Threads>(head.at(2)),
                    std::string(fields.at(1).substr(1))};
  for (std::size_t field = 2; field < fields.size(); field += 2) {
    const std::vector<std::uint64_t> numbers = numbers_in(fields[field]);
    report.waits.push_back({.text = std::string(fields.at(field + 1).substr(1)),
                            .pids = {numbers.begin() + 4, numbers.end()},
                            .for_any = numbers[0] != 0,
                            .is_send = numbers[1] != 0,
                            .joining = numbers[2],
                            .timeout = numbers[3]});
  }
  return report;
}

WaitReports gather_reports(int pid, os::FunctionRef<std::optional<WaitReport>(int)> read) {
  WaitReports reports;
  std::set<int> seen{pid};
  for (std::vector<int> open{pid}; !open.empty();) {
    const int next = open.back();
    open.pop_back();
    std::optional<WaitReport> report = read(next);
    if (!report) continue;
    for (const Wait& wait : report->waits) {
      std::ranges::copy_if(wait.pids, std::back_inserter(open),
                           [&](int other) { return seen.insert(other).second; });
    }
    reports.emplace(next, *std::move(report));
  }
  return reports;
}

WaitReports find_cycle(int pid, WaitReports reports) {
  const auto can_go_on = [&](const auto& entry) {
    const std::vector<Wait>& waits = entry.second.waits;
    return waits.empty() ||
           !std::ranges::all_of(waits, [&](const Wait& wait) { return is_stuck(wait, reports); });
  };
  for (std::size_t before = 0; reports.size() != before;) {
    before = reports.size();
    keep_only(reports, reachable(pid, edges_of(reports, false)));
    keep_only(reports, reachable(pid, edges_of(reports, true)));
    std::erase_if(reports, can_go_on);
  }
  return reports;
}

bool ends_by_timeout(const WaitReports& cycle) {
  constexpr std::uint64_t few_seconds = 10;
  std::set<std::uint64_t> timeouts;
  for (const auto& entry : cycle) {
    for (const Wait& wait : entry.second.waits) timeouts.insert(wait.timeout);
  }
  return timeouts.size() > 1 && *timeouts.begin() <= few_seconds;
}

std::string describe_cycle(const WaitReports& cycle) {
  std::vector<std::string_view> lines;
  bool has_send = false;
  for (const int pid : reachable(cycle.begin()->first, edges_of(cycle, false))) {
    for (const Wait& wait : cycle.at(pid).waits) {
      lines.emplace_back(wait.text);
      has_send = has_send || wait.is_send;
    }
  }
  const std::size_t more = lines.size() - std::min(lines.size(), most_lines);
  lines.resize(lines.size() - more);
  return fmt::format(
      "  {}{}\n{}", fmt::join(lines, "\n  "), more > 0 ? fmt::format("\n  and {} more", more) : "",
      has_send ? "A send of more than 4 KiB waits for its receive, and so does a smaller one once "
                 "the room is used up. Start the receive first, in the background."
               : "Ranks must make their calls in an order that all of them can follow.");
}

bool CycleWatch::confirms(const WaitReports& cycle) {
  const auto is_unchanged = [](const auto& now, const auto& before) {
    return now.first == before.first && now.second.epoch == before.second.epoch &&
           now.second.threads == before.second.threads;
  };
  // The round after the one that was seen may have begun before it was seen.
  const auto has_looked_again = [](const auto& now, const auto& before) {
    return now.second.round >= before.second.round + 2;
  };
  const bool is_same = std::ranges::equal(cycle, seen_, is_unchanged);
  if (is_same && has_seen_twice_) {
    return !cycle.empty() && std::ranges::equal(cycle, seen_, has_looked_again);
  }
  // Only the rounds of the second reading were all read after all waits had begun.
  seen_ = cycle;
  has_seen_twice_ = is_same;
  return false;
}

}  // namespace shoal::comm
