#include "pool/region.h"

#include <shoal/error.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "os/rounding.h"
#include "os/self.h"
#include "os/sparse_file.h"

namespace shoal::pool {
namespace {

struct Lists {
  std::map<const void*, std::weak_ptr<Region>> by_end;
  std::map<std::uint64_t, std::weak_ptr<Region>> by_inode;
  std::vector<Header*> pools;
};

// Under os::process_mutex(). Never destroyed: regions may outlive static objects.
Lists& lists() {
  static auto& all = *new Lists;
  return all;
}

std::shared_ptr<Region> with_inode(std::uint64_t inode) {
  const std::scoped_lock lock(os::process_mutex());
  const auto found = lists().by_inode.find(inode);
  return found != lists().by_inode.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<Region> first_ending_after(const void* address) {
  const std::scoped_lock lock(os::process_mutex());
  const auto found = lists().by_end.upper_bound(address);
  return found != lists().by_end.end() ? found->second.lock() : nullptr;
}

}  // namespace

Region::Region(os::Fd file, std::size_t bytes)
    : file_(std::move(file)),
      mapping_(file_, bytes, os::Sharing::shared),
      inode_(os::inode_of(file_)) {}

Region::~Region() {
  file_ = {};
  const std::scoped_lock lock(os::process_mutex());
  lists().by_end.erase(data() + size());
  lists().by_inode.erase(inode_);
  if (!was_named_.load(std::memory_order_relaxed)) return;
  for (Header* pool : lists().pools) {
    // Release: pairs with the acquire in KeptRegions::drop_orphans(), which finds the file closed.
    pool->regions_dropped.fetch_add(1, std::memory_order_release);
    pool->work.ring();
  }
}

std::shared_ptr<Region> Region::listed(os::Fd file, std::size_t bytes) {
  auto region = std::make_shared<Region>(std::move(file), bytes);
  const std::scoped_lock lock(os::process_mutex());
  lists().by_end[region->data() + bytes] = region;
  lists().by_inode[region->inode_] = region;
  return region;
}

std::shared_ptr<Region> Region::create(std::size_t bytes) {
  os::check_room(static_cast<double>(bytes));
  bytes = std::max<std::size_t>(bytes, 1);
  return listed(os::create_memory_file("shoal-shared-array", bytes), bytes);
}

std::shared_ptr<Region> Region::open(const Name& name) {
  if (auto known = with_inode(name.inode)) return known;
  os::Fd file = os::open_file_of(name.pid, name.fd);
  if (!file) os::throw_errno("open a shared array through /proc");
  if (os::inode_of(file) != name.inode) throw Error("a shared array is no longer there");
  auto region = listed(std::move(file), name.size);
  region->origin_ = name;
  return region;
}

std::shared_ptr<Region> Region::containing(const void* address) {
  auto region = first_ending_after(address);
  return region && std::less_equal<>()(region->data(), address) ? region : nullptr;
}

Region::Name Region::name() const {
  was_named_.store(true, std::memory_order_relaxed);
  return {inode_, size(), os::process_id(), file_.get()};
}

// Asking for pages that are mapped already costs a third of a pass over them.
void Region::prefault(const void* first, std::size_t bytes) {
  constexpr std::size_t piece = std::size_t{1} << 20U;
  is_prefaulted_.resize(os::divide_up(size(), piece));
  const auto begin = static_cast<std::size_t>(static_cast<const std::byte*>(first) - data());
  for (std::size_t at = begin / piece * piece; at < std::min(begin + bytes, size()); at += piece) {
    if (!is_prefaulted_[at / piece]) os::prefault(data() + at, std::min(piece, size() - at));
    is_prefaulted_[at / piece] = true;
  }
}

bool Region::is_still_at_origin() const {
  const os::Fd file = os::open_file_of(origin_.pid, origin_.fd);
  return file && os::inode_of(file) == inode_;
}

RegionNews::RegionNews(Header& pool) : pool_(pool) {
  const std::scoped_lock lock(os::process_mutex());
  lists().pools.push_back(&pool_);
}

RegionNews::~RegionNews() {
  const std::scoped_lock lock(os::process_mutex());
  std::erase(lists().pools, &pool_);
}

void KeptRegions::keep(std::shared_ptr<Region> region) {
  constexpr std::size_t most_kept = 8;
  std::erase(regions_, region);
  if (regions_.size() == most_kept) regions_.erase(regions_.begin());
  regions_.push_back(std::move(region));
}

void KeptRegions::drop_orphans(const Header& pool) {
  const std::uint32_t dropped = pool.regions_dropped.load(std::memory_order_acquire);
  if (std::exchange(dropped_, dropped) == dropped) return;
  std::erase_if(regions_, [](const auto& region) { return !region->is_still_at_origin(); });
}

}  // namespace shoal::pool
