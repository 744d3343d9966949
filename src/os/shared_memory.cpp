#include "os/shared_memory.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <map>
#include <utility>

#include "os/limits.h"
#include "os/rounding.h"
#include "os/self.h"
#include "os/sparse_file.h"

namespace shoal::os {
namespace {

struct Registry {
  std::map<const void*, std::weak_ptr<SharedMemory>> by_end;
  std::map<std::uint64_t, std::weak_ptr<SharedMemory>> by_inode;
  std::map<std::uint64_t, std::weak_ptr<SharedMemory>> by_group_id;
  std::vector<const std::function<void()>*> notifiers;
  int lender = 0;
  std::function<Fd(std::uint64_t)> borrow;
};

// Under process_mutex(). Never destroyed: arrays may outlive static objects.
Registry& registry() {
  static auto& all = *new Registry;
  return all;
}

// No descriptor if its owner has dropped it.
Fd file_named(const SharedMemory::Name& name) {
  Fd file = open_file_of(name.pid, name.fd);
  if (!file && name.pid == registry().lender) file = registry().borrow(name.inode);
  return file && inode_of(file) == name.inode ? std::move(file) : Fd();
}

std::shared_ptr<SharedMemory> first_ending_after(const void* address) {
  const std::scoped_lock lock(process_mutex());
  const auto found = registry().by_end.upper_bound(address);
  return found != registry().by_end.end() ? found->second.lock() : nullptr;
}

// Few of a group's arrays ever go to a pool, so they leave half of the descriptors to the program.
bool is_scarce(const Fd& file) {
  const auto most = limit_on(Resource::open_files).soft;
  return most && static_cast<std::uint64_t>(file.get()) >= *most / 2;
}

}  // namespace

SharedMemory::SharedMemory(Fd file, std::size_t bytes, Options options)
    : file_(std::move(file)),
      mapping_(file_, bytes, Sharing::shared),
      inode_(inode_of(file_)),
      options_(options) {
  if (!options.is_for_workers || (options.group_id != 0 && is_scarce(file_))) file_ = {};
}

SharedMemory::~SharedMemory() {
  file_ = {};
  const std::scoped_lock lock(process_mutex());
  registry().by_end.erase(data() + size());
  registry().by_group_id.erase(group_id());
  // After replace_with(), another may have the same inode.
  const auto listed = registry().by_inode.find(inode_);
  if (listed != registry().by_inode.end() && listed->second.expired()) {
    registry().by_inode.erase(listed);
  }
  if (!was_named_.load(std::memory_order_relaxed)) return;
  for (const auto* notify : registry().notifiers) (*notify)();
}

std::shared_ptr<SharedMemory> SharedMemory::map(Fd file, std::size_t bytes, Options options) {
  auto memory = std::make_shared<SharedMemory>(std::move(file), bytes, options);
  const std::scoped_lock lock(process_mutex());
  registry().by_end[memory->data() + bytes] = memory;
  registry().by_inode[memory->inode_] = memory;
  if (options.group_id != 0) registry().by_group_id[options.group_id] = memory;
  return memory;
}

std::shared_ptr<SharedMemory> SharedMemory::create(std::size_t bytes) {
  check_room(static_cast<double>(bytes));
  bytes = std::max<std::size_t>(bytes, 1);
  return map(create_memory_file("shoal-shared-array", bytes), bytes, {});
}

std::shared_ptr<SharedMemory> SharedMemory::open(const Name& name) {
  if (auto known = with_inode(name.inode)) return known;
  Fd file = file_named(name);
  if (!file) {
    throw Error(
        fmt::format("cannot open a shared array: it is gone, or no descriptor is left ({}).",
                    describe_limit(Resource::open_files)));
  }
  auto memory = map(std::move(file), name.size, {});
  memory->origin_ = name;
  return memory;
}

void SharedMemory::borrow_from(int pid, std::function<Fd(std::uint64_t)> borrow) {
  registry().lender = pid;
  registry().borrow = std::move(borrow);
}

std::shared_ptr<SharedMemory> SharedMemory::with_inode(std::uint64_t inode) {
  const std::scoped_lock lock(process_mutex());
  const auto found = registry().by_inode.find(inode);
  return found != registry().by_inode.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<SharedMemory> SharedMemory::with_group_id(std::uint64_t id) {
  const std::scoped_lock lock(process_mutex());
  const auto found = registry().by_group_id.find(id);
  return found != registry().by_group_id.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<SharedMemory> SharedMemory::containing(const void* address) {
  auto memory = first_ending_after(address);
  return memory && std::less_equal<>()(memory->data(), address) ? memory : nullptr;
}

std::shared_ptr<SharedMemory> SharedMemory::for_workers(const void* address) {
  auto memory = containing(address);
  return memory && memory->options_.is_for_workers && memory->is_whole() ? memory : nullptr;
}

SharedMemory::Name SharedMemory::name() const {
  if (!file_) {
    throw Error(fmt::format(
        "this array from empty() cannot be shared with a pool: half of all descriptors were in use "
        "when it was made, and {}. Pass a copy, or raise `open_files` in setup().",
        describe_limit(Resource::open_files)));
  }
  was_named_.store(true, std::memory_order_relaxed);
  return {inode_, size(), process_id(), file_.get()};
}

// Asking for pages that are mapped already costs a third of a pass over them.
void SharedMemory::prefault(const void* first, std::size_t bytes) {
  constexpr std::size_t piece = std::size_t{1} << 20U;
  is_prefaulted_.resize(divide_up(size(), piece));
  const auto begin = static_cast<std::size_t>(static_cast<const std::byte*>(first) - data());
  for (std::size_t at = begin / piece * piece; at < std::min(begin + bytes, size()); at += piece) {
    if (!is_prefaulted_[at / piece]) os::prefault(data() + at, std::min(piece, size() - at));
    is_prefaulted_[at / piece] = true;
  }
}

bool SharedMemory::replace_with(const Name& name) {
  Fd file = name.size == size() ? file_named(name) : Fd();
  if (!file) return false;
  mapping_.replace_with(file);
  file_ = std::move(file);
  origin_ = name;
  is_prefaulted_.clear();
  const std::scoped_lock lock(process_mutex());
  registry().by_inode.erase(std::exchange(inode_, name.inode));
  registry().by_inode[inode_] = registry().by_end[data() + size()];
  return true;
}

bool SharedMemory::is_still_at_origin() const { return static_cast<bool>(file_named(origin_)); }

void SharedMemory::take_back(std::span<std::byte> part) {
  // Sequentially consistent, like is_whole(): a call that still finds it whole has ended before
  // the copy begins.
  is_whole_.store(false, std::memory_order_seq_cst);
  mapping_.make_private(part);
}

DropNotifier::DropNotifier(std::function<void()> notify) : notify_(std::move(notify)) {
  const std::scoped_lock lock(process_mutex());
  registry().notifiers.push_back(&notify_);
}

DropNotifier::~DropNotifier() {
  const std::scoped_lock lock(process_mutex());
  std::erase(registry().notifiers, &notify_);
}

}  // namespace shoal::os
