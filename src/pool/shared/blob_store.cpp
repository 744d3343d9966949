#include "pool/shared/blob_store.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "os/limits.h"
#include "os/sparse_file.h"
#include "pool/shared/layout.h"

namespace shoal::pool {
namespace {

// A block has a power of two to itself, of which only the written part costs memory. The smallest
// is a multiple of every page size. The first holds the shelf.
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

Block block_in(std::uint64_t word) {
  return {word & ~(smallest_room - 1), std::uint64_t{1} << (word & class_mask)};
}

bool may_view(Block block) {
  if (block.size < smallest_view || views.load(std::memory_order_relaxed) >= most_views)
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

Buffer view_of(const os::Fd& file, Block block) {
  auto mapping = may_view(block) ? os::map_pinned(file, block.offset, block.size) : std::nullopt;
  if (!mapping) return {};
  const auto view = std::make_shared<View>(std::move(*mapping));
  return {{view, view->mapping.data()}, block.size};
}

Buffer copy_of(const os::Fd& file, Block block) {
  static constexpr std::align_val_t alignment{64};
  const std::shared_ptr<void> memory(operator new(block.size, alignment),
                                     [](void* data) { operator delete(data, alignment); });
  os::read_from_memory_file(file, block.offset,
                            {static_cast<std::byte*>(memory.get()), block.size});
  return {memory, block.size};
}

}  // namespace

Store::Store() : Store(os::create_sparse_file("shoal-pool-data", sizeof(Shelf))) {
  shelf().top.store(smallest_room, std::memory_order_relaxed);
}

Store::Store(os::Fd file)
    : file_(std::move(file)), mapping_(file_, sizeof(Shelf), os::Sharing::shared) {}

Store::~Store() {
  if (is_closed_) closed_stores.fetch_sub(1, std::memory_order_relaxed);
}

std::uint64_t Store::find_room(std::uint64_t bytes) {
  for (auto& place : shelf().blocks) {
    std::uint64_t word = place.load(std::memory_order_relaxed);
    // Acquire: pairs with the release in recycle_unless_viewed().
    if ((word & class_mask) == room_class(bytes) &&
        place.compare_exchange_strong(word, 0, std::memory_order_acquire)) {
      return block_in(word).offset;
    }
  }
  if (bytes >= smallest_checked) os::check_room(static_cast<double>(bytes));
  // A block that is refused must not use up the room of later ones.
  std::uint64_t offset = shelf().top.load(std::memory_order_relaxed);
  do {
    os::check_file_size(offset + room_for(bytes));
  } while (!shelf().top.compare_exchange_weak(offset, offset + room_for(bytes),
                                              std::memory_order_relaxed));
  return offset;
}

Block Store::put(std::span<const std::byte> bytes) {
  const Block block{find_room(bytes.size()), bytes.size()};
  try {
    os::write_to_memory_file(file_, block.offset, bytes);
  } catch (...) {
    discard(block);
    throw;
  }
  return block;
}

void Store::discard(Block block) const {
  if (generation_ == os::fork_generation())
    os::punch_hole(file_, block.offset, room_for(block.size));
}

Buffer Store::open(Block block) const {
  Buffer view = view_of(file_, block);
  return view.memory ? view : copy_of(file_, block);
}

Buffer Store::adopt(Block block) {
  {
    const std::scoped_lock lock(mutex_);
    held_.emplace(block.offset, block.size);
  }
  // It runs when the view has gone, or at once after a copy.
  const std::shared_ptr<void> loan(
      nullptr, [store = shared_from_this(), block](void*) { store->give_back(block); });
  Buffer view = view_of(file_, block);
  if (!view.memory) return copy_of(file_, block);
  void* data = view.memory.get();
  return {{data,
           [loan = loan, memory = std::move(view.memory)](void*) mutable {
             memory.reset();
             loan.reset();
           }},
          block.size};
}

void Store::give_back(Block block) {
  if (generation_ != os::fork_generation()) return;
  const std::scoped_lock lock(mutex_);
  recycle_unless_viewed(block);
}

void Store::recycle_unless_viewed(Block block) {
  if (block.size >= smallest_view && os::is_pinned(file_, block.offset)) {
    viewed_.push_back(block);
    return;
  }
  held_.erase(block.offset);
  if (is_closed_) return discard(block);
  for (auto& place : shelf().blocks) {
    if (place.load(std::memory_order_relaxed) != 0) continue;
    place.store(block.offset | room_class(block.size), std::memory_order_release);
    return;
  }
  discard(block);
}

void Store::age() {
  const std::scoped_lock lock(mutex_);
  for (auto& place : shelf().blocks) {
    std::uint64_t word = place.load(std::memory_order_relaxed);
    const std::uint64_t aged = (word & is_old) != 0 ? 0 : word | is_old;
    if (word != 0 && place.compare_exchange_strong(word, aged, std::memory_order_relaxed) &&
        aged == 0) {
      discard(block_in(word));
    }
  }
  for (const Block block : std::exchange(viewed_, {})) recycle_unless_viewed(block);
}

void Store::sweep() {
  const std::scoped_lock lock(mutex_);
  for (const Block block : std::exchange(viewed_, {})) recycle_unless_viewed(block);
  for (auto& place : shelf().blocks) place.store(0, std::memory_order_relaxed);
  std::uint64_t gap = smallest_room;
  const auto free_up_to = [&](std::uint64_t end) {
    if (end > gap) os::punch_hole(file_, gap, end - gap);
  };
  for (const auto& [offset, size] : held_) {
    free_up_to(offset);
    gap = offset + room_for(size);
  }
  free_up_to(shelf().top.load(std::memory_order_relaxed));
}

void Store::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  closed_stores.fetch_add(1, std::memory_order_relaxed);
  sweep();
}

}  // namespace shoal::pool
