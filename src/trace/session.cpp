#include "trace/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "os/self.h"
#include "trace/perfetto.h"

namespace shoal::trace {
namespace {

constexpr os::FileKind trace_kind{"a trace that shoal wrote", is_opening};
// Viewers slow down beyond a few million slices.
constexpr std::uint64_t events_of_a_job = 1'000'000;

struct Past {
  std::uint32_t generation = os::fork_generation();
  std::optional<Company> company{};
  double introduced_at = 0;
  std::map<std::filesystem::path, std::uint64_t> rounds{};
};

// Under os::process_mutex(). A forked child is not its parent's rank.
Past& past() {
  static auto& known = *new Past;
  if (known.generation != os::fork_generation()) known = {};
  return known;
}

std::uint64_t next_round(const std::filesystem::path& path) {
  const auto whole = std::filesystem::absolute(path).lexically_normal();
  const std::scoped_lock lock(os::process_mutex());
  return ++past().rounds[whole];
}

Past copy_of_past() {
  const std::scoped_lock lock(os::process_mutex());
  return past();
}

std::string opening_of(std::uint64_t id, std::uint64_t round) {
  return opening(fmt::format("{:016x}-{:016x}", id, round));
}

}  // namespace

void introduce(const Company& company) {
  const std::scoped_lock lock(os::process_mutex());
  if (past().company) return;
  past().company = company;
  past().introduced_at = os::now();
}

Session::Session(const std::filesystem::path& path, std::uint64_t most_events)
    : file_(path, trace_kind),
      round_(next_round(path)),
      generation_(os::fork_generation()),
      buffer_(1, most_events) {
  if (auto ring = buffer_.claim(std::nullopt)) subscription_.emplace(std::move(*ring));
}

void Session::finish(const std::optional<Company>& fallback) {
  subscription_.reset();
  if (generation_ != os::fork_generation()) return;
  const Past known = copy_of_past();
  const std::optional<Company> company = known.company ? known.company : fallback;
  Recording recording = buffer_.read(0);
  for (Event& event : recording.events) event.start = std::max(event.start, start_);
  if (company) {
    recording.rank = company->rank;
    recording.node = company->node;
  }
  const std::string entries =
      entries_of(recording, known.company ? known.introduced_at : start_).append(closing);
  const std::uint64_t id = company ? company->id : os::random_bits();
  const std::string own = opening_of(id, round_);

  file_.lock();
  const std::string found = file_.front(own.size());
  if (found > own && found <= opening_of(id, UINT64_MAX)) {
    return os::warn(
        fmt::format("rank {} leaves out its trace, since another rank has written a later one to "
                    "the same file.",
                    recording.rank.value_or(0)));
  }
  if (company && company->has_strangers && !found.empty() &&
      (found < opening_of(id, 0) || found > own)) {
    throw Error(fmt::format(
        "trace: the file holds a trace that may be another node's part, so rank {} leaves it. "
        "Call shoal.setup() on all ranks first, so that they know each other's parts.",
        company->rank));
  }
  if (found == own && file_.ends_with(closing)) {
    file_.replace_end(closing.size(), entries);
  } else {
    file_.replace(std::array<std::string_view, 2>{own, entries});
  }
}

// Besides the ranks, their children may have pools or groups of their own.
JobTrace::JobTrace(const std::filesystem::path& path, int ranks)
    : file_(path, trace_kind),
      buffer_((4 * static_cast<std::uint32_t>(ranks)) + 28,
              std::clamp<std::uint64_t>(events_of_a_job / static_cast<std::uint64_t>(ranks), 1000,
                                        100'000)) {}

void JobTrace::write(bool has_failed) {
  std::vector parts{opening_of(os::random_bits(), 1)};
  bool has_events = false;
  for (std::uint32_t ring = 0; ring < buffer_.claimed(); ++ring) {
    const Recording recording = buffer_.read(ring);
    has_events = has_events || !recording.events.empty();
    parts.push_back(entries_of(recording, start_));
  }
  parts.emplace_back(closing);
  if (has_failed && !has_events && !file_.front(1).empty()) return;
  file_.replace(std::vector<std::string_view>(parts.begin(), parts.end()));
}

}  // namespace shoal::trace
