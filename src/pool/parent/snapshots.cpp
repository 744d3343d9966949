#include "pool/parent/snapshots.h"

#include <cstring>
#include <set>

namespace shoal::pool {
namespace {

using Arrays = std::vector<std::shared_ptr<os::SharedMemory>>;

void list_arrays(std::span<const Hold> holds, const Kept* kept, std::set<const void*>& seen,
                 Arrays& arrays) {
  for (const Hold& hold : holds) {
    if (hold.region) arrays.push_back(hold.region);
  }
  if (kept == nullptr) return;
  for (const auto& piece : *kept) {
    if (seen.insert(piece.get()).second) list_arrays(piece->holds(), piece->kept(), seen, arrays);
  }
}

Arrays arrays_in(const MessageWriter& messages) {
  Arrays arrays;
  std::set<const void*> seen;
  list_arrays(messages.holds(0, messages.count()), messages.kept().get(), seen, arrays);
  return arrays;
}

}  // namespace

Snapshots::Taken Snapshots::set_standing(const MessageWriter& greeting) {
  standing_ = arrays_in(greeting);
  Taken taken;
  take(greeting, taken);
  return taken;
}

void Snapshots::take(const MessageWriter& messages, Taken& taken) {
  for (const Arrays& arrays : {standing_, arrays_in(messages)}) {
    for (const auto& array : arrays) {
      if (!taken.contains(array->inode())) taken.emplace(array->inode(), copy_of(array));
    }
  }
}

MappedBlob Snapshots::copy_of(const std::shared_ptr<os::SharedMemory>& array) {
  Last& last = last_[array->inode()];
  if (last.array.lock() != array ||
      std::memcmp(last.copy.memory.get(), array->data(), array->size()) != 0) {
    last = {};
    os::check_room(static_cast<double>(array->size()));
    const auto memory = std::make_shared<os::Mapping>(array->size());
    os::prefer_huge_pages(memory->data(), memory->size());
    std::memcpy(memory->data(), array->data(), array->size());
    last = {array, {{memory, memory->data()}, array->size()}};
  }
  return last.copy;
}

void Snapshots::forget_dropped_arrays() {
  std::erase_if(last_, [](const auto& each) { return each.second.array.expired(); });
}

}  // namespace shoal::pool
