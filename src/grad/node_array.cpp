#include "grad/node_array.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "comm/shared_arrays.h"
#include "os/rounding.h"

namespace shoal::grad {
namespace {

// A page fault costs ten times as much as copying the page. So a program that writes in every step
// keeps its copies, and only this often has to show that it still needs them.
constexpr std::uint64_t refreshes_between_drops = 32;

std::size_t in_whole_pages(std::size_t bytes) {
  return os::round_up(std::max<std::size_t>(bytes, 1), os::page_size());
}

os::Fd make_file(comm::Communicator& group, std::size_t bytes, std::size_t needed) {
  os::Fd file;
  group.run(comm::empty_signature(DType::uint8, std::array<std::uint64_t, 1>{bytes}),
            [&](comm::Collectives& all) { file = comm::node_file(all, bytes, needed); });
  return file;
}

}  // namespace

NodeArray::NodeArray(comm::Communicator& group, std::size_t bytes, std::size_t needed)
    : file_(make_file(group, in_whole_pages(bytes), needed)),
      mapping_(file_, in_whole_pages(bytes), os::Sharing::shared) {}

OwnView::OwnView(std::shared_ptr<const NodeArray> array)
    : array_(std::move(array)),
      mapping_(array_->file(), array_->size(), os::Sharing::copy_on_write) {}

void OwnView::hold(comm::Range range) const {
  const std::size_t first = range.offset / os::page_size() * os::page_size();
  os::copy_pages({data() + first, os::round_up(range.end(), os::page_size()) - first});
}

void OwnView::spoil() const { os::cover_pages({data(), size()}, std::byte{0xff}); }

bool OwnView::look() {
  copies_.clear();
  for (const auto run : table_.private_runs({data(), size()})) {
    copies_.push_back({static_cast<std::size_t>(run.data() - data()), run.size()});
  }
  return !copies_.empty();
}

bool OwnView::for_copies_in(comm::Range range, os::FunctionRef<bool(comm::Range)> visit) const {
  auto run = std::ranges::upper_bound(copies_, range.offset, {}, &comm::Range::end);
  for (; run != copies_.end() && run->offset < range.end(); ++run) {
    const std::size_t first = std::max(run->offset, range.offset);
    if (!visit({first, std::min(run->end(), range.end()) - first})) return false;
  }
  return true;
}

bool OwnView::differs(comm::Range range) const {
  return !for_copies_in(range, [&](comm::Range part) {
    return std::memcmp(data() + part.offset, array_->data() + part.offset, part.bytes) == 0;
  });
}

void OwnView::catch_up(comm::Range range) const {
  std::ignore = for_copies_in(range, [&](comm::Range part) {
    std::memcpy(data() + part.offset, array_->data() + part.offset, part.bytes);
    return true;
  });
}

void OwnView::refresh() {
  refreshes_with_copies_ = copies_.empty() ? 0 : refreshes_with_copies_ + 1;
  if (refreshes_with_copies_ % refreshes_between_drops != 1) return catch_up({0, size()});
  for (const comm::Range run : copies_) os::drop_copies({data() + run.offset, run.bytes});
  copies_.clear();
}

std::uint64_t OwnView::find_changes() {
  const std::size_t page = os::page_size();
  std::vector<std::uint64_t> digests;
  changes_.clear();
  for (const comm::Range run : copies_) {
    for (std::size_t at = run.offset; at < run.end(); at += page) {
      if (std::memcmp(data() + at, array_->data() + at, page) == 0) continue;
      changes_.push_back(at);
      digests.push_back(digest_of({data() + at, page}) + at);
    }
  }
  return changes_.empty() ? 0 : digest_of(std::as_bytes(std::span(digests))) | 1U;
}

void OwnView::publish(std::size_t part, std::size_t parts) const {
  const std::size_t end = changes_.size() * (part + 1) / parts;
  for (std::size_t at = changes_.size() * part / parts; at < end; ++at) {
    std::memcpy(array_->data() + changes_[at], data() + changes_[at], os::page_size());
  }
}

std::uint64_t digest_of(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace shoal::grad
