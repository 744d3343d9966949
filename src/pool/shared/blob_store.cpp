#include "pool/shared/blob_store.h"

#include <shoal/error.h>

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "os/limits.h"
#include "os/rounding.h"
#include "os/sparse_file.h"
#include "pool/shared/layout.h"

namespace shoal::pool {
namespace {

// A blob has a power of two to itself, of which only the written part costs memory. The smallest
// is a multiple of every page size, and the unit of the RoomMap. The first few hold the shelf.
constexpr std::uint64_t smallest_room = large_bytes;

// A word on the shelf is an offset, with the logarithm of the room in its low bits.
constexpr std::uint64_t class_mask = 63;
constexpr std::uint64_t is_old = 64;

// Below this, a copy is cheaper than a view.
constexpr std::uint64_t smallest_view = std::uint64_t{256} << 10U;
// Asking how much memory is left costs as much as filling a few hundred kilobytes.
constexpr std::uint64_t smallest_checked = std::uint64_t{8} << 20U;
// A quarter of the mappings that Linux allows by default.
constexpr int most_views = 16384;

std::atomic<int> views{0};
std::atomic<std::uint64_t> closed_stores{0};  // Views keep them open.

std::uint64_t room_for(std::uint64_t bytes) {
  return std::bit_ceil(std::max(bytes, smallest_room));
}

std::uint64_t room_class(std::uint64_t bytes) {
  return static_cast<std::uint64_t>(std::countr_zero(room_for(bytes)));
}

Blob blob_in(std::uint64_t word) {
  return {word & ~(smallest_room - 1), std::uint64_t{1} << (word & class_mask)};
}

bool may_view(Blob blob) {
  if (blob.size < smallest_view || views.load(std::memory_order_relaxed) >= most_views)
    return false;
  const auto files = os::limit_on(os::Resource::open_files).soft;
  return !files || closed_stores.load(std::memory_order_relaxed) < *files / 8;
}

struct View {
  explicit View(os::Mapping pinned) : mapping(std::move(pinned)) {
    views.fetch_add(1, std::memory_order_relaxed);
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { views.fetch_sub(1, std::memory_order_relaxed); }

  os::Mapping mapping;
};

MappedBlob view_of(const os::Fd& file, Blob blob) {
  auto mapping = may_view(blob) ? os::map_pinned(file, blob.offset, blob.size) : std::nullopt;
  if (!mapping) return {};
  const auto view = std::make_shared<View>(std::move(*mapping));
  return {{view, view->mapping.data()}, blob.size};
}

MappedBlob copy_of(const os::Fd& file, Blob blob) {
  static constexpr std::align_val_t alignment{64};
  const std::shared_ptr<void> memory(operator new(blob.size, alignment),
                                     [](void* data) { operator delete(data, alignment); });
  os::read_from_memory_file(file, blob.offset, {static_cast<std::byte*>(memory.get()), blob.size});
  return {memory, blob.size};
}

}  // namespace

BlobStore::BlobStore() : BlobStore(os::create_sparse_file("shoal-pool-data", sizeof(Shelf))) {
  shelf().rooms.take(0, os::divide_up(sizeof(Shelf), smallest_room));
}

BlobStore::BlobStore(os::Fd file)
    : file_(std::move(file)), mapping_(file_, sizeof(Shelf), os::Sharing::shared) {}

BlobStore::~BlobStore() {
  if (is_closed_) closed_stores.fetch_sub(1, std::memory_order_relaxed);
}

std::uint64_t BlobStore::find_room(std::uint64_t bytes) {
  for (auto& place : shelf().blobs) {
    std::uint64_t word = place.load(std::memory_order_relaxed);
    // Acquire: pairs with the release in recycle_unless_viewed().
    if ((word & class_mask) == room_class(bytes) &&
        place.compare_exchange_strong(word, 0, std::memory_order_acquire)) {
      return blob_in(word).offset;
    }
  }
  if (bytes >= smallest_checked) os::check_room(static_cast<double>(bytes));
  const std::scoped_lock lock(mutex_);
  try {
    return take_new_room(room_for(bytes));
  } catch (const MemoryError&) {
    clear_shelf();  // Blobs of other sizes may be in the way.
    return take_new_room(room_for(bytes));
  }
}

std::uint64_t BlobStore::take_new_room(std::uint64_t room) {
  const std::uint64_t first = shelf().rooms.find(room / smallest_room);
  os::check_file_size((first * smallest_room) + room);
  shelf().rooms.take(first, room / smallest_room);
  return first * smallest_room;
}

Blob BlobStore::put(std::span<const std::byte> bytes) {
  const Blob blob{find_room(bytes.size()), bytes.size()};
  try {
    os::write_to_memory_file(file_, blob.offset, bytes);
  } catch (...) {
    discard(blob);
    throw;
  }
  return blob;
}

void BlobStore::discard(Blob blob) const {
  if (generation_ == os::fork_generation()) free_range(blob.offset, room_for(blob.size));
}

void BlobStore::free_range(std::uint64_t offset, std::uint64_t bytes) const {
  os::punch_hole(file_, offset, bytes);
  shelf().rooms.release(offset / smallest_room, bytes / smallest_room);
}

void BlobStore::clear_shelf() {
  for (const Blob blob : std::exchange(viewed_, {})) recycle_unless_viewed(blob);
  for (auto& place : shelf().blobs) {
    // Acquire: pairs with the release in recycle_unless_viewed().
    const std::uint64_t word = place.exchange(0, std::memory_order_acquire);
    if (word != 0) discard(blob_in(word));
  }
}

MappedBlob BlobStore::open(Blob blob) const {
  MappedBlob view = view_of(file_, blob);
  return view.memory ? view : copy_of(file_, blob);
}

MappedBlob BlobStore::adopt(Blob blob) {
  {
    const std::scoped_lock lock(mutex_);
    held_.emplace(blob.offset, blob.size);
  }
  // It runs when the view has gone, or at once after a copy.
  const std::shared_ptr<void> loan(
      nullptr, [store = shared_from_this(), blob](void*) { store->give_back(blob); });
  MappedBlob view = view_of(file_, blob);
  if (!view.memory) return copy_of(file_, blob);
  void* data = view.memory.get();
  return {{data,
           [loan = loan, memory = std::move(view.memory)](void*) mutable {
             memory.reset();
             loan.reset();
           }},
          blob.size};
}

void BlobStore::give_back(Blob blob) {
  if (generation_ != os::fork_generation()) return;
  const std::scoped_lock lock(mutex_);
  recycle_unless_viewed(blob);
}

void BlobStore::recycle_unless_viewed(Blob blob) {
  if (blob.size >= smallest_view && os::is_pinned(file_, blob.offset)) {
    held_.emplace(blob.offset, blob.size);
    viewed_.push_back(blob);
    return;
  }
  held_.erase(blob.offset);
  if (is_closed_) return discard(blob);
  for (auto& place : shelf().blobs) {
    if (place.load(std::memory_order_relaxed) != 0) continue;
    place.store(blob.offset | room_class(blob.size), std::memory_order_release);
    return;
  }
  discard(blob);
}

void BlobStore::age() {
  const std::scoped_lock lock(mutex_);
  for (auto& place : shelf().blobs) {
    std::uint64_t word = place.load(std::memory_order_relaxed);
    const std::uint64_t aged = (word & is_old) != 0 ? 0 : word | is_old;
    if (word != 0 && place.compare_exchange_strong(word, aged, std::memory_order_relaxed) &&
        aged == 0) {
      discard(blob_in(word));
    }
  }
  for (const Blob blob : std::exchange(viewed_, {})) recycle_unless_viewed(blob);
}

void BlobStore::sweep() {
  const std::scoped_lock lock(mutex_);
  clear_shelf();
  std::uint64_t gap = os::round_up(sizeof(Shelf), smallest_room);
  const auto free_up_to = [&](std::uint64_t end) {
    if (end > gap) free_range(gap, end - gap);
  };
  for (const auto& [offset, size] : held_) {
    free_up_to(offset);
    gap = offset + room_for(size);
  }
  free_up_to(shelf().rooms.top() * smallest_room);
}

void BlobStore::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  closed_stores.fetch_add(1, std::memory_order_relaxed);
  sweep();
}

}  // namespace shoal::pool
