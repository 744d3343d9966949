// The counting build. It runs collectives on a made-up machine, and follows their accesses to the
// group's shared memory through a model of the caches.
//
// In the model a cache never overflows. A rank that lacks a line gets it from a rank under the same
// L3 if one has it, and otherwise from its last writer. A write takes it from all others.
//
// Usage: collectives_traffic TOPOLOGY RANKS fitted|flat [OPERATION BYTES]...
// Prints for each call the lines that cross between cores, L3s, NUMA nodes and sockets.
#include "comm/core/traffic.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <thread>

#include "comm/join.h"
#include "os/child.h"
#include "os/self.h"

namespace shoal::comm {
namespace {

constexpr std::size_t most_ranks = 256;
constexpr std::size_t line_bytes = 64;
using Ranks = std::bitset<most_ranks>;
using Crossings = std::array<std::uint64_t, 4>;

struct Line {
  std::atomic_flag lock;
  int writer;
  Ranks holders;
};

class Model {
 public:
  /// Ranks are forked after this.
  explicit Model(std::vector<Place> places)
      : places_(std::move(places)),
        segment_bytes_(Segment::file_bytes(static_cast<int>(places_.size()))),
        lines_(os::create_sparse_file("lines", bytes()), bytes(), os::Sharing::shared) {}

  void follow(const Segment& segment) {
    start_ = reinterpret_cast<std::uintptr_t>(&segment.control());
    rank_ = index(segment.local_rank());
    for (std::size_t peer = 0; peer < places_.size(); ++peer) {
      under_same_cache_[peer] = places_[peer] == places_[rank_];
    }
  }

  void access(const void* address, std::size_t bytes, bool is_write) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - start_;
    if (start_ == 0 || offset >= segment_bytes_ || bytes == 0) return;
    for (std::size_t at = offset / line_bytes; at * line_bytes < offset + bytes; ++at) {
      Line& line = reinterpret_cast<Line*>(lines_.data())[at];
      while (line.lock.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
      if (line.holders.any() && !line.holders[rank_]) fetch(line);
      if (is_write || line.holders.none()) {
        line.writer = static_cast<int>(rank_);
        line.holders.reset();
      }
      line.holders.set(rank_);
      line.lock.clear(std::memory_order_release);
    }
  }

  Crossings crossings{};  ///< Of the lines that this rank has fetched.

 private:
  [[nodiscard]] std::size_t bytes() const { return segment_bytes_ / line_bytes * sizeof(Line); }

  void fetch(const Line& line) {
    ++crossings[0];
    if ((line.holders & under_same_cache_).any()) return;
    for (const Level level : {Level::cache, Level::numa_node, Level::socket}) {
      if (places_[index(line.writer)].within(level) != places_[rank_].within(level)) {
        ++crossings.at(1 + static_cast<std::size_t>(level));
      }
    }
  }

  std::vector<Place> places_;
  std::size_t segment_bytes_;
  os::Mapping lines_;
  std::uintptr_t start_ = 0;
  std::size_t rank_ = 0;
  Ranks under_same_cache_;
};

std::unique_ptr<Model> model;

void call(const Group& group, std::string_view operation, std::vector<float>& whole) {
  const std::span part = std::span(whole).first(whole.size() / index(group.size()));
  std::vector<float> own(part.begin(), part.end());
  if (operation == "barrier") return group.barrier();
  if (operation == "all_reduce") return group.all_reduce(whole);
  if (operation == "broadcast") return group.broadcast(whole);
  if (operation == "all_gather") return group.all_gather(own, whole);
  if (operation == "reduce_scatter") return group.reduce_scatter(whole, own);
  throw std::invalid_argument(fmt::format("unknown operation {}", operation));
}

// The first calls give every header and window an owner. Of the others, the least count is taken:
// a rank that has waited long looks at its peers' flags, as it would not with a core of its own.
Crossings count(const Group& group, const Group& side, std::string_view operation,
                std::size_t bytes) {
  const bool is_small = bytes <= 4096;
  const std::size_t warm_up_calls = is_small ? slot_count : 2;
  std::vector<float> data(bytes / sizeof(float));
  Crossings least{};
  least.fill(UINT64_MAX);
  for (std::size_t turn = 0; turn < warm_up_calls + (is_small ? 20 : 2); ++turn) {
    model->crossings = {};
    call(group, operation, data);
    Crossings all = model->crossings;
    side.all_reduce(all);
    if (turn >= warm_up_calls) least = std::min(least, all);
  }
  return least;
}

void be_rank(const JoinRequest& request, std::span<const std::string> calls) {
  const Group group = GroupAccess::wrap(join(request));
  const Group side = group.split(0);
  model->follow(GroupAccess::unwrap(group)->segment());
  for (; calls.size() >= 2; calls = calls.subspan(2)) {
    const Crossings crossings = count(group, side, calls[0], std::stoul(calls[1]));
    if (group.rank() == 0) fmt::print("{}\n", fmt::join(crossings, " "));
  }
}

int run(std::span<const std::string> arguments) {
  if (arguments.size() < 3 || std::stoul(arguments[1]) > most_ranks) {
    throw std::invalid_argument("expected TOPOLOGY RANKS fitted|flat [OPERATION BYTES]...");
  }
  JoinRequest request{.key = std::to_string(os::random_bits()), .size = std::stoi(arguments[1])};
  request.places = spread_over(os::made_up_topology(arguments[0]), request.size);
  request.tuning = choose_tuning({.ranks = request.size});
  if (arguments[2] == "flat") {
    request.tuning->most_flat_ranks = max_ranks;
    request.tuning->chain_from = request.tuning->relay_from = never;
  }
  model = std::make_unique<Model>(request.places);
  // Rank 0 fails if any other does, since each call is followed by one more.
  while (request.rank + 1 < request.size && os::fork_process() != 0) ++request.rank;
  request.rank = request.size - 1 - request.rank;
  be_rank(request, arguments.subspan(3));
  while (wait(nullptr) > 0) {
  }
  return 0;
}

}  // namespace

void count_read(const void* address, std::size_t bytes) { model->access(address, bytes, false); }
void count_write(const void* address, std::size_t bytes) { model->access(address, bytes, true); }

}  // namespace shoal::comm

int main(int argc, char** argv) {
  try {
    return shoal::comm::run(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
