#include "pool/parent/arena.h"

#include <algorithm>
#include <bit>

namespace shoal::pool {
namespace {

std::size_t class_of(std::size_t bytes) {
  return std::bit_width(std::max<std::size_t>(bytes, 64) - 1);
}

}  // namespace

std::optional<std::uint64_t> Arena::find_room(std::size_t bytes) {
  if (bytes >= large_bytes) return std::nullopt;
  const std::size_t wanted = class_of(bytes);
  const std::uint64_t top = top_ + (std::uint64_t{1} << wanted);
  if (free_.at(wanted).empty() && top <= arena_bytes) return std::exchange(top_, top);
  std::size_t found = wanted;
  while (found < free_.size() && free_[found].empty()) ++found;
  if (found == free_.size()) return std::nullopt;
  const std::uint32_t offset = free_[found].back();
  free_[found].pop_back();
  while (found-- > wanted) free_[found].push_back(offset + (1U << found));
  return offset;
}

ArenaRef Arena::store(std::string_view bytes) {
  return {store_.put(std::as_bytes(std::span(bytes))).offset, bytes.size(), 1};
}

ArenaRef Arena::put(std::string_view bytes) {
  const auto offset = find_room(bytes.size());
  if (!offset) return store(bytes);
  ++pieces_;
  bytes.copy(segment_.arena() + *offset, bytes.size());
  return {*offset, bytes.size(), 0};
}

std::string_view Arena::read(ArenaRef ref, MappedBlob& holder) const {
  if (ref.is_stored == 0) return {segment_.arena() + ref.offset, ref.size};
  holder = store_.open({ref.offset, ref.size});
  return text_of(holder);
}

void Arena::release_room(ArenaRef ref) {
  if (ref.is_stored != 0) return store_.give_back({ref.offset, ref.size});
  free_.at(class_of(ref.size)).push_back(static_cast<std::uint32_t>(ref.offset));
  if (--pieces_ > 0) return;
  for (auto& free : free_) free.clear();
  top_ = 0;
}

void Arena::release(std::span<const Hold> holds) {
  for (const Hold& hold : holds) {
    if (hold.owns_blob()) store_.give_back(hold.blob);
  }
}

}  // namespace shoal::pool
