#include "trace/session.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "os/self.h"
#include "trace/perfetto.h"

namespace shoal::trace {
namespace {

// Viewers slow down beyond a few million slices.
constexpr std::uint64_t events_of_a_job = 1'000'000;

struct Past {
  std::uint32_t generation = os::fork_generation();
  std::optional<Company> company{};
  double introduced_at = 0;
  std::map<std::filesystem::path, std::uint64_t> rounds{};
  std::vector<Session*> sessions{};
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

}  // namespace

void introduce(const Company& company) {
  const std::scoped_lock lock(os::process_mutex());
  if (past().company) return;
  past().company = company;
  past().introduced_at = os::now();
  for (Session* session : past().sessions) {
    session->part_.company = company;
    session->part_.reference = past().introduced_at;
    if (session->rescuer_) session->rescuer_->update(session->part_);
  }
}

Session::Session(const std::filesystem::path& path, std::uint64_t most_events,
                 const std::optional<Company>& fallback, const std::optional<std::string>& command)
    : file_(path, trace_kind()),
      generation_(os::fork_generation()),
      part_{fallback, next_round(path), os::now(), os::now()},
      buffer_(2, most_events) {
  if (auto ring = buffer_.claim(std::nullopt)) {
    subscription_.emplace(std::move(*ring), buffer_.claim(std::nullopt));
  }
  if (command)
    rescuer_ = std::make_unique<Rescuer>(*command, std::filesystem::absolute(path), buffer_, part_);
  const std::scoped_lock lock(os::process_mutex());
  past().sessions.push_back(this);
  if (!past().company) return;
  part_.company = past().company;
  part_.reference = past().introduced_at;
  if (rescuer_) rescuer_->update(part_);
}

void Session::dismiss_rescuer() {
  if (generation_ != os::fork_generation()) std::ignore = rescuer_.release();
  std::unique_lock lock(os::process_mutex());
  std::erase(past().sessions, this);
  lock.unlock();
  rescuer_.reset();
}

void Session::finish() {
  subscription_.reset();
  if (generation_ != os::fork_generation()) return;
  std::unique_lock lock(os::process_mutex());
  const Part part = part_;
  lock.unlock();
  write_part(file_, part, buffer_.read(finished_ring), [this] { dismiss_rescuer(); });
}

// Besides the ranks, their children may have pools or groups of their own.
JobTrace::JobTrace(const std::filesystem::path& path, int ranks)
    : file_(path, trace_kind()),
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
