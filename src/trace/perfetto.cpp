#include "trace/perfetto.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "os/clock.h"

namespace shoal::trace {
namespace {

using Json = nlohmann::ordered_json;

// A label may have been cut in the middle of a character.
std::string text_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

double microseconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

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
                     {{"first_item", second},
                      {"items", third},
                      {"busy_us", microseconds(std::llround(event.part * 1e9))}});
      case Kind::collective:
        return call(event, "collective",
                    second > 0 ? Json{{"call", first}, {"bytes", second}} : Json{{"call", first}});
      case Kind::message:
        return call(
            event, "message",
            {{"peer", static_cast<std::int64_t>(first)}, {"bytes", second}, {"tag", third}});
      case Kind::wait:
        return slice(thread_track(event), "wait", "wait", event.start, event.end,
                     {{"group", event.group.view()}});
      case Kind::bucket:
        return slice(gradient_track(event), "gradients", fmt::format("bucket {}", second),
                     event.start, event.end, {{"step", first}, {"bytes", third}});
      case Kind::compute:
      case Kind::blocked:
        return slice(gradient_track(event), "gradients",
                     event.kind == Kind::compute ? "compute" : "waiting for gradients", event.start,
                     event.end, {{"step", first}});
    }
  }

  std::string finish() { return std::move(text_); }

 private:
  // The kernel's ids have 22 bits, and repeat from node to node.
  [[nodiscard]] Track track(std::int64_t pid, std::int64_t tid, int nodes_on = 0) const {
    const std::int64_t node = std::int64_t{(recording_.node + nodes_on) % 256} << 22U;
    return {node + pid, node + tid};
  }

  Track worker_track(const Event& event) {
    const Track own = track(event.owner, event.owner, event.node);
    if (named_.insert(own).second) {
      const std::string_view node = event.group.view();
      const std::string worker =
          fmt::format("worker {}{}{}", event.numbers[0], node.empty() ? "" : " on ", node);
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
  void call(const Event& event, std::string_view category, Json arguments) {
    const Track own = thread_track(event);
    arguments["group"] = event.group.view();
    slice(own, category, event.name.view(), event.start, event.end, std::move(arguments));
    const double middle = std::min(event.start + event.part, event.end);
    if (middle > event.start) slice(own, category, "waiting", event.start, middle);
    if (event.end > middle) slice(own, category, "moving", middle, event.end);
  }

  // One object serves all slices, since making it anew would take longer than writing it.
  void slice(Track own, std::string_view category, std::string_view label, double start, double end,
             Json arguments = {}) {
    const std::int64_t from = std::max<std::int64_t>(std::llround(start * 1e9) + shift_, 0);
    const std::int64_t length = std::max<std::int64_t>(std::llround(end * 1e9) + shift_ - from, 0);
    slice_["cat"] = category;
    slice_["name"] = label;
    slice_["pid"] = own.pid;
    slice_["tid"] = own.tid;
    slice_["ts"] = microseconds(from);
    slice_["dur"] = microseconds(length);
    if (arguments.is_null()) {
      slice_.erase("args");
    } else {
      slice_["args"] = std::move(arguments);
    }
    append(slice_);
  }

  void name(std::string_view of, Track own, std::string_view label) {
    append({{"ph", "M"},
            {"name", fmt::format("{}_name", of)},
            {"pid", own.pid},
            {"tid", own.tid},
            {"args", {{"name", label}}}});
  }

  void append(const Json& entry) { text_.append(",\n").append(text_of(entry)); }

  const Recording& recording_;
  std::int64_t shift_;
  std::string name_;
  std::set<Track> named_;
  Json slice_{{"ph", "X"}};
  std::string text_;
};

}  // namespace

// The first entry is there so that every other can begin with a comma. Ranks add theirs later, so
// the list is left open.
std::string opening(std::string_view label) {
  const Json version{{"ph", "M"},
                     {"name", "version"},
                     {"pid", 0},
                     {"tid", 0},
                     {"args", {{"shoal", SHOAL_VERSION}}}};
  std::string text = text_of(
      {{"otherData", {{"run", label}}}, {"displayTimeUnit", "ns"}, {"traceEvents", Json::array()}});
  return text.erase(text.rfind(']')).append("\n").append(text_of(version));
}

bool is_opening(std::string_view text) { return text.starts_with(R"({"otherData":{"run":")"); }

std::string entries_of(const Recording& recording, double reference) {
  Writer writer(recording, reference);
  for (const Event& event : recording.events) writer.add(event);
  return writer.finish();
}

}  // namespace shoal::trace
