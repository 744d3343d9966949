#include "sweep/load_runner.h"

#include <algorithm>
#include <complex>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <tuple>

#include "os/cpus.h"
#include "os/usage.h"
#include "os/wait.h"

namespace shoal::sweep {
namespace {

using Complex = std::complex<double>;
using Memory = std::unique_ptr<Complex, void (*)(void*)>;

// From here on, glibc starts out by mapping each block anew.
constexpr std::size_t mapping_threshold = std::size_t{128} << 10U;
constexpr std::size_t numpys_huge_pages = std::size_t{4} << 20U;
constexpr os::Seconds timeout{60};

Memory owned(void* block) {
  if (block == nullptr) throw MemoryError("there is no memory for the sweep's arrays.");
  return {static_cast<Complex*>(block), std::free};
}

// Keeps the compiler from dropping work whose result nobody reads.
template <class T>
void keep(const T& value) {
  asm volatile("" : : "r"(value) : "memory");
}

void conjugate(std::span<const Complex> from, Complex* to) {
  std::ranges::transform(from, to, [](Complex each) { return std::conj(each); });
  keep(to);
}

void conjugate_afresh(std::span<const Complex> from) {
  if (from.size_bytes() < mapping_threshold) {
    return conjugate(from, owned(std::malloc(from.size_bytes())).get());
  }
  const os::Mapping output(from.size_bytes());
  if (output.size() >= numpys_huge_pages) os::prefer_huge_pages(output.data(), output.size());
  conjugate(from, reinterpret_cast<Complex*>(output.data()));
}

// One word of each cache line brings all of it.
void read_through(std::span<const Complex> from) {
  for (std::size_t at = 0; at < from.size(); at += 64 / sizeof(Complex)) keep(from[at].real());
}

// Each step needs the one before, so its speed is the clock's.
void compute(std::size_t steps) {
  std::uint64_t state = steps;
  for (std::size_t step = 0; step < steps; ++step) state = (state * state) + 1;
  keep(state);
}

}  // namespace

struct LoadRunner::Meeting {
  std::atomic<std::uint64_t> arrivals;
  os::Bell bell;
};

std::vector<int> spread_order(const os::Topology& topology) {
  std::map<int, int> cores_by_cache;
  std::map<std::tuple<std::size_t, int, int>, int> cpus;
  for (const auto& core : topology.cores) {
    const int place = cores_by_cache[core.cache]++;
    for (std::size_t thread = 0; thread < core.cpus.size(); ++thread) {
      cpus[{thread, place, core.cache}] = core.cpus[thread];
    }
  }
  std::vector<int> request;
  for (const auto& [key, cpu] : cpus) request.push_back(cpu);
  return request;
}

/// Each worker has its own copy. No worker can take two of a run's requests, since each waits for
/// all.
class LoadRunner::Runner {
 public:
  Runner(Meeting& meeting, std::vector<int> cpus, std::uint64_t array_bytes)
      : meeting_(meeting), cpus_(std::move(cpus)), array_bytes_(array_bytes) {}

  Reading operator()(const Request& request) {
    const std::uint64_t place = meet(request.arrivals);
    if (!input_) settle_in(place);
    if (std::cmp_greater_equal(place_, request.load.processes)) return {};
    work(request.load, request.seconds / 4);  // Warms the caches.
    const auto misses = counter_->read();
    const os::Usage before = os::thread_usage();
    Reading reading = work(request.load, request.seconds);
    const os::Usage after = os::thread_usage();
    reading.switches = static_cast<double>(after.context_switches - before.context_switches);
    reading.faults = static_cast<double>(after.page_faults - before.page_faults);
    if (const auto now = counter_->read(); now && misses)
      reading.misses = static_cast<double>(*now - *misses);
    return reading;
  }

 private:
  // Relaxed: nothing else is shared.
  std::uint64_t meet(std::uint64_t arrivals) {
    const std::uint64_t place = meeting_.arrivals.fetch_add(1, std::memory_order_relaxed);
    if (place + 1 == arrivals) meeting_.bell.ring();
    os::wait_until(
        meeting_.bell,
        [&] { return meeting_.arrivals.load(std::memory_order_relaxed) >= arrivals; },
        [](os::Seconds waited) {
          if (waited > timeout) throw TimeoutError("a process of the sweep never came.");
        });
    return place;
  }

  // It binds first, so that its memory is on its own NUMA node.
  void settle_in(std::uint64_t place) {
    place_ = place;
    os::bind_to(os::CpuMask().set(static_cast<std::size_t>(cpus_[place % cpus_.size()])));
    counter_ = std::make_unique<os::Counter>(os::Counter::of_cache_misses());
    for (Memory* each : {&output_, &input_}) {
      *each = owned(os::allocate_huge(array_bytes_));
      std::uninitialized_fill_n(each->get(), array_bytes_ / sizeof(Complex), Complex(1, 1));
    }
  }

  // It goes on where it left off, so that a short run does not find the last one's tiles cached.
  Reading work(const Load& load, double seconds) {
    constexpr std::uint64_t bytes_per_look = std::uint64_t{1} << 20U;
    const std::size_t length = load.tile_bytes / sizeof(Complex);
    const double start = os::now();
    Reading reading;
    for (; reading.seconds < seconds; reading.seconds = os::now() - start) {
      for (std::uint64_t done = 0; done < bytes_per_look; done += load.tile_bytes) {
        if (position_ + length > load.array_bytes / sizeof(Complex)) position_ = 0;
        apply(load.kernel, {input_.get() + std::exchange(position_, position_ + length), length});
        reading.bytes += static_cast<double>(load.tile_bytes);
      }
    }
    return reading;
  }

  void apply(Kernel kernel, std::span<const Complex> tile) {
    switch (kernel) {
      case Kernel::reused:
        return conjugate(tile, output_.get());
      case Kernel::fresh:
        return conjugate_afresh(tile);
      case Kernel::read:
        return read_through(tile);
      case Kernel::compute:
        return compute(tile.size());
    }
  }

  Meeting& meeting_;
  std::vector<int> cpus_;
  std::uint64_t array_bytes_;
  std::uint64_t place_ = 0;
  std::unique_ptr<os::Counter> counter_;
  Memory input_{nullptr, std::free};
  Memory output_{nullptr, std::free};
  std::size_t position_ = 0;
};

LoadRunner::LoadRunner(const os::Topology& topology, int processes, std::uint64_t array_bytes)
    : shared_(os::create_memory_file("shoal-sweep", sizeof(Meeting)), sizeof(Meeting),
              os::Sharing::shared),
      pool_(
          Runner(*reinterpret_cast<Meeting*>(shared_.data()), spread_order(topology), array_bytes),
          {.processes = processes}) {
  run({.processes = 0}, {});
}

Sample LoadRunner::run(const Load& load, os::Seconds duration) {
  const auto size = static_cast<std::size_t>(pool_.size());
  const Request request{load, duration.count(), arrivals_ += size};
  Sample sample{.speed = std::numeric_limits<double>::infinity(), .misses = 0};
  for (const Reading& each : pool_.map(std::vector(size, request), 1)) {
    if (each.seconds == 0) continue;
    sample.speed = std::min(sample.speed, each.bytes / each.seconds);
    sample.switches += each.switches / each.seconds / load.processes;
    sample.faults += each.faults / each.bytes / load.processes;
    if (!each.misses) sample.misses.reset();
    if (each.misses && sample.misses) *sample.misses += *each.misses / each.bytes / load.processes;
  }
  return sample;
}

}  // namespace shoal::sweep
