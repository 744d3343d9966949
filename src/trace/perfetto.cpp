#include "trace/perfetto.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "os/clock.h"

namespace shoal::trace {
namespace {

// A label may have been cut in the middle of a character.
std::string quoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// Nanoseconds to add to the steady clock. Readers keep times as doubles, which hold only a few
// weeks exactly.
std::int64_t shift_for(double reference) {
  using std::chrono::nanoseconds;
  constexpr std::int64_t period = std::int64_t{1} << 49U;
  // A thread can lose its CPU between two readings, which only makes the difference smaller.
  nanoseconds to_wall = nanoseconds::min();
  for (int reading = 0; reading < 3; ++reading) {
    const auto wall = std::chrono::system_clock::now().time_since_epoch();
    to_wall = std::max<nanoseconds>(to_wall, wall - os::Clock::now().time_since_epoch());
  }
  const std::int64_t wall = std::llround(reference * 1e9) + to_wall.count();
  return to_wall.count() - (((wall / period) - 1) * period);
}

struct Track {
  std::int64_t pid;
  std::int64_t tid;
  auto operator<=>(const Track&) const = default;
};

class Writer {
 public:
  Writer(const Recording& recording, double reference)
      : recording_(recording),
        shift_(shift_for(reference)),
        name_(recording.rank ? fmt::format("rank {}", *recording.rank) : "main") {
    const std::string dropped =
        recording.dropped > 0 ? fmt::format(" ({} earlier events dropped)", recording.dropped) : "";
    name("process", track(recording.pid, recording.pid), name_ + dropped);
  }

  void add(const Event& event) {
    const auto [first, second, third] = event.numbers;
    switch (event.kind) {
      case Kind::chunk:
        return slice(worker_track(event), "pool", event.name.view(), event.start, event.end,
                     fmt::format(R"("first_item":{},"items":{},"busy_us":{:.3f})", second, third,
                                 event.part * 1e6));
      case Kind::collective:
        return call(event, "collective",
                    fmt::format(R"("call":{}{})", first,
                                second > 0 ? fmt::format(R"(,"bytes":{})", second) : ""));
      case Kind::message:
        return call(event, "message",
                    fmt::format(R"("peer":{},"bytes":{},"tag":{})",
                                static_cast<std::int64_t>(first), second, third));
      case Kind::wait:
        return slice(thread_track(event), "wait", "wait", event.start, event.end,
                     fmt::format(R"("group":{})", text_of(event.group.view())));
      case Kind::bucket:
        return slice(gradient_track(event), "gradients", fmt::format("bucket {}", second),
                     event.start, event.end, fmt::format(R"("step":{},"bytes":{})", first, third));
      case Kind::compute:
      case Kind::blocked:
        return slice(gradient_track(event), "gradients",
                     event.kind == Kind::compute ? "compute" : "waiting for gradients", event.start,
                     event.end, fmt::format(R"("step":{})", first));
    }
  }

  std::string finish() { return std::move(text_); }

 private:
  // The kernel's ids have 22 bits, and repeat from node to node.
  [[nodiscard]] Track track(std::int64_t pid, std::int64_t tid) const {
    const std::int64_t node = std::int64_t{recording_.node % 256} << 22U;
    return {node + pid, node + tid};
  }

  Track worker_track(const Event& event) {
    const Track own = track(event.owner, event.owner);
    if (named_.insert(own).second) {
      const std::string worker = fmt::format("worker {}", event.numbers[0]);
      name("process", own, recording_.rank ? fmt::format("{} of {}", worker, name_) : worker);
      name("thread", own, "chunks");
    }
    return own;
  }

  Track thread_track(const Event& event) {
    const Track own = track(recording_.pid, event.owner);
    if (named_.insert(own).second) {
      name("thread", own, event.owner == recording_.pid ? "calls" : "calls of another thread");
    }
    return own;
  }

  // These are no threads, so they get ids above any thread's.
  Track gradient_track(const Event& event) {
    constexpr std::int64_t above = std::int64_t{1} << 30U;
    const bool is_bucket = event.kind == Kind::bucket;
    Track own = track(recording_.pid, 0);
    own.tid =
        above + (((own.pid << 8U) + (2 * std::int64_t{event.owner}) + (is_bucket ? 1 : 0)) % above);
    if (named_.insert(own).second) {
      name("thread", own,
           fmt::format("GradSync {}: {}", event.owner, is_bucket ? "buckets" : "compute"));
    }
    return own;
  }

  // A long call waits many times. Those waits are shown as one, at its start.
  void call(const Event& event, std::string_view category, const std::string& arguments) {
    const Track own = thread_track(event);
    slice(own, category, event.name.view(), event.start, event.end,
          fmt::format(R"("group":{},{})", text_of(event.group.view()), arguments));
    const double middle = std::min(event.start + event.part, event.end);
    if (middle > event.start) slice(own, category, "waiting", event.start, middle, "");
    if (event.end > middle) slice(own, category, "moving", middle, event.end, "");
  }

  void slice(Track own, std::string_view category, std::string_view label, double start, double end,
             std::string_view arguments) {
    const std::int64_t from = std::max<std::int64_t>(std::llround(start * 1e9) + shift_, 0);
    const std::int64_t length = std::max<std::int64_t>(std::llround(end * 1e9) + shift_ - from, 0);
    fmt::format_to(
        std::back_inserter(text_),
        ",\n"
        R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03})",
        category, text_of(label), own.pid, own.tid, from / 1000, from % 1000, length / 1000,
        length % 1000);
    text_ += arguments.empty() ? "}" : fmt::format(R"(,"args":{{{}}}}})", arguments);
  }

  void name(std::string_view of, Track own, std::string_view label) {
    text_ += fmt::format(
        ",\n"
        R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":{}}}}})",
        of, own.pid, own.tid, quoted(label));
  }

  const std::string& text_of(std::string_view label) {
    const auto known = texts_.find(label);
    return (known != texts_.end() ? known : texts_.emplace(label, quoted(label)).first)->second;
  }

  const Recording& recording_;
  std::int64_t shift_;
  std::string name_;
  std::set<Track> named_;
  std::map<std::string, std::string, std::less<>> texts_;
  std::string text_;
};

}  // namespace

// The first entry is there so that every other can begin with a comma.
std::string opening(std::string_view label) {
  return fmt::format(R"({{"otherData":{{"run":{}}},"displayTimeUnit":"ns","traceEvents":[)"
                     "\n"
                     R"({{"ph":"M","name":"version","pid":0,"tid":0,"args":{{"shoal":"{}"}}}})",
                     quoted(label), SHOAL_VERSION);
}

bool is_opening(std::string_view text) { return text.starts_with(R"({"otherData":{"run":")"); }

std::string entries_of(const Recording& recording, double reference) {
  Writer writer(recording, reference);
  for (const Event& event : recording.events) writer.add(event);
  return writer.finish();
}

}  // namespace shoal::trace
