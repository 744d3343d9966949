#include "pool/shared/segment.h"

#include <shoal/error.h>

#include <utility>

#include "os/sparse_file.h"
#include "pool/shared/room_map.h"

namespace shoal::pool {
namespace {

Settings settings_in(const os::Fd& file) {
  Settings settings{};
  os::read_from_memory_file(file, 0, std::as_writable_bytes(std::span(&settings, 1)));
  if (settings.version != layout_version) {
    throw Error("a pool's worker has loaded another version of shoal than its parent.");
  }
  return settings;
}

}  // namespace

std::size_t Segment::table_offset(const Settings& settings) {
  return slots_offset + (static_cast<std::size_t>(settings.workers) * sizeof(Slot));
}

std::size_t Segment::size_for(const Settings& settings) {
  return table_offset(settings) +
         (settings.is_remote() ? RoomMap::tracked * sizeof(std::uint64_t) : 0);
}

std::uint64_t& Segment::local_offset(std::uint64_t offset) const {
  if (offset / large_bytes >= RoomMap::tracked) {
    throw Error("the items that wait take more than 128 GiB, which other nodes cannot follow");
  }
  return at<std::uint64_t>(table_offset(settings_))[offset / large_bytes];
}

Segment::Segment(const Settings& settings)
    : settings_(settings),
      file_(os::create_memory_file("shoal-pool", size_for(settings))),
      mapping_(file_, size_for(settings), os::Sharing::shared) {
  header().settings = settings;
}

Segment::Segment(os::Fd file)
    : settings_(settings_in(file)),
      file_(std::move(file)),
      mapping_(file_, size_for(settings_), os::Sharing::shared) {}

void Segment::stop() const {
  header().stop.store(true, std::memory_order_relaxed);
  header().work.ring();
}

void Segment::announce_results() const {
  Header& all = header();
  // Pairs with the fence in take_announcement(): a flag that is still set here is taken after the
  // results were written.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (all.has_results.load(std::memory_order_relaxed)) return;
  all.has_results.store(true, std::memory_order_seq_cst);
  // A poller that this sees will see the flag as it leaves.
  if (all.pollers.load(std::memory_order_seq_cst) == 0) all.news.ring();
}

void Segment::announce_results_soon() const {
  // Pairs with the fence in Supervisor::pace().
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (header().is_pacing.load(std::memory_order_relaxed)) return;
  // Release: pairs with the acquire in Supervisor::pace().
  header().is_pacing.store(true, std::memory_order_release);
  header().news.ring();
}

bool Segment::take_announcement() const {
  if (!header().has_results.load(std::memory_order_seq_cst)) return false;
  header().has_results.store(false, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return true;
}

void Segment::call_supervisor() const {
  // Release: pairs with the exchange in Supervisor::serve_once(), which then looks for the reason.
  // A plain store would hide the release of an earlier caller.
  header().needs_supervisor.exchange(true, std::memory_order_release);
  header().news.ring();
}

void Segment::release_memory() const {
  os::punch_hole(file_, cells_offset, mapping_.size() - cells_offset);
}

}  // namespace shoal::pool
