#include "trace/buffer.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>

#include "os/rounding.h"
#include "os/self.h"
#include "os/sparse_file.h"
#include "os/text.h"

namespace shoal::trace {
namespace {

constexpr std::uint32_t layout_version = 1;

// A ring's header takes the room of an event.
std::size_t ring_bytes(std::uint64_t slots) {
  return os::round_up((slots + 1) * sizeof(Event), os::page_size());
}

}  // namespace

Ring::Ring(const os::Fd& file, std::uint64_t offset, std::size_t bytes, std::uint64_t slots)
    : mapping_(file, bytes, os::Sharing::shared, offset), slots_(slots) {}

void Ring::push(const Event& event) {
  const std::uint64_t count = header().count.load(std::memory_order_relaxed);
  at(count) = event;
  // Release: pairs with the acquire in read().
  header().count.store(count + 1, std::memory_order_release);
}

// The slot of the next event is left out, since its writer may have died in the middle of it.
Recording Ring::read() const {
  const std::uint64_t count = header().count.load(std::memory_order_acquire);
  Recording recording{.pid = header().pid, .dropped = count - std::min(count, slots_ - 1)};
  if (header().rank >= 0) recording.rank = header().rank;
  recording.events.reserve(count - recording.dropped);
  for (auto each = recording.dropped; each < count; ++each) recording.events.push_back(at(each));
  return recording;
}

Buffer::Buffer(os::Fd file)
    : file_(std::move(file)), mapping_(file_, os::page_size(), os::Sharing::shared) {}

Buffer::Buffer(std::uint32_t rings, std::uint64_t events_per_ring)
    : Buffer(os::create_memory_file("shoal-trace",
                                    os::page_size() + (rings * ring_bytes(events_per_ring + 1)))) {
  header().version = layout_version;
  header().rings = rings;
  header().slots = events_per_ring + 1;
}

std::string Buffer::address() const {
  return fmt::format("{}:{}:{}", os::process_id(), file_.get(), os::inode_of(file_));
}

Buffer Buffer::open(std::string_view address) {
  auto parts = os::split(address, ":");
  parts.resize(3);
  os::Fd file = os::open_file_of(os::parse_integer<int>(parts[0]).value_or(0),
                                 os::parse_integer<int>(parts[1]).value_or(0));
  if (!file) os::throw_errno("open the trace's memory through /proc");
  if (os::inode_of(file) != os::parse_integer<std::uint64_t>(parts[2])) {
    throw Error("the trace's memory is no longer there");
  }
  Buffer buffer(std::move(file));
  if (buffer.header().version != layout_version) {
    throw Error("the trace was started by another version of shoal");
  }
  return buffer;
}

Ring Buffer::ring_at(std::uint32_t ring) const {
  const std::size_t bytes = ring_bytes(header().slots);
  return {file_, os::page_size() + (ring * bytes), bytes, header().slots};
}

std::optional<Ring> Buffer::claim(std::optional<int> rank) const {
  const std::uint32_t number = header().claims.fetch_add(1, std::memory_order_relaxed);
  if (number >= header().rings) return std::nullopt;
  Ring ring = ring_at(number);
  ring.header().pid = os::process_id();
  ring.header().rank = rank.value_or(-1);
  return ring;
}

std::uint32_t Buffer::claimed() const {
  return std::min(header().claims.load(std::memory_order_relaxed), header().rings);
}

}  // namespace shoal::trace
