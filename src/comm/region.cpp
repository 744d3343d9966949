#include "comm/region.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "comm/handover.h"
#include "comm/movement.h"
#include "os/memory.h"
#include "os/self.h"
#include "os/socket.h"
#include "os/text.h"

namespace shoal::comm {
namespace {

// A mapping that find_region() knows for as long as it lives.
class Region {
 public:
  Region(os::Mapping mapping, std::uint64_t id) : mapping_(std::move(mapping)), id_(id) {
    const std::scoped_lock lock(os::process_mutex());
    by_address().emplace(data(), this);
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    const std::scoped_lock lock(os::process_mutex());
    by_address().erase(data());
  }

  [[nodiscard]] std::byte* data() const { return mapping_.data(); }

  static std::optional<RegionBase> holding(std::byte* first, std::size_t bytes) {
    const std::scoped_lock lock(os::process_mutex());
    const auto found = by_address().lower_bound(first);
    if (found == by_address().end()) return std::nullopt;
    const Region& region = *found->second;
    if (std::greater<>()(first + bytes, region.data() + region.mapping_.size()))
      return std::nullopt;
    return RegionBase{region.id_, region.data()};
  }

 private:
  using Table = std::map<std::byte*, const Region*, std::greater<>>;

  static Table& by_address() {
    static Table& table = *new Table;  // Never destroyed: arrays may outlive static objects.
    return table;
  }

  os::Mapping mapping_;
  std::uint64_t id_;
};

[[noreturn]] void refuse(Channel& channel, const std::string& reason) {
  channel.finish();
  throw MemoryError(fmt::format("{}: {}", channel.where(), reason));
}

// Runs `attempt`, and throws on every rank if it ran out of memory on any.
void attempt_together(Channel& channel, os::FunctionRef<void()> attempt) {
  std::array<char, 256> reason{};
  try {
    attempt();
  } catch (const MemoryError& error) {
    std::string_view(error.what()).copy(reason.data(), reason.size() - 1);
  }
  const auto reasons = all_gather_value(channel, reason);
  for (int peer = 0; peer < channel.size(); ++peer) {
    const char* theirs = reasons[index(peer)].data();
    if (*theirs != '\0') refuse(channel, fmt::format("on rank {}, {}", peer, theirs));
  }
}

void check_room(double bytes) {
  const auto available = static_cast<double>(os::available_memory());
  if (bytes <= available) return;
  throw MemoryError(fmt::format("{} of shared memory is needed, but only {} is available.",
                                os::format_bytes(bytes), os::format_bytes(available)));
}

struct SharedFile {
  os::Fd file;
  std::uint64_t id = 0;
};

// Gives every rank a new memory file of `parts` times `bytes`, which `host` makes.
SharedFile share_file(Channel& channel, int host, std::size_t parts, std::size_t bytes) {
  SharedFile shared;
  const bool is_host = channel.rank() == host;
  attempt_together(channel, [&] {
    check_room(static_cast<double>(parts) * static_cast<double>(bytes));
    if (is_host) shared.file = os::create_memory_file("shoal-array", parts * bytes);
  });

  os::Fd listener;
  while (is_host && !listener) {
    shared.id = os::random_bits() | 1U;
    listener = os::listen_on(name_from(shared.id));
  }
  broadcast(channel, View::bytes_of(shared.id), host);

  Deadline deadline(channel.health().patience());
  if (is_host) {
    std::vector<int> missing;
    for (int peer = 0; peer < channel.size(); ++peer) {
      if (peer != host) missing.push_back(peer);
    }
    const auto admit = [&](const Guest& guest) {
      std::erase(missing, guest.rank);
      return std::optional<std::string>();
    };
    hand_out(std::move(listener), shared.file, channel.size() - 1, admit,
             [&](os::Seconds waited) { channel.check_waiting_for(missing, waited, deadline); });
  } else {
    shared.file = fetch(
        name_from(shared.id), channel.rank(), channel.size(),
        [&](os::Seconds waited) { channel.check_waiting_for(std::array{host}, waited, deadline); });
  }
  // A rank without the file has lost the host, and learns why here.
  channel.sync();
  return shared;
}

// Filling gigabytes takes seconds, so it stops now and then to look at the peers.
void fill_in_steps(Channel& channel, std::size_t bytes, os::FunctionRef<void(Range)> fill) {
  constexpr std::size_t step = std::size_t{4} * 1024 * 1024;
  os::Checks checks;
  for (std::size_t number = 0; number * step < bytes; ++number) {
    fill(Range{0, bytes}.stretch(number, step));
    if (checks.due()) channel.check_peers();
  }
}

std::size_t whole_pages(std::size_t bytes) {
  return round_up(std::max<std::size_t>(bytes, 1), os::page_size());
}

}  // namespace

std::shared_ptr<void> allocate(Channel& channel, std::size_t bytes) {
  const std::size_t stride = whole_pages(bytes);
  const SharedFile shared = share_file(channel, 0, index(channel.size()), stride);
  std::shared_ptr<Region> region;
  std::byte* mine = nullptr;
  attempt_together(channel, [&] {
    region = std::make_shared<Region>(
        os::Mapping(shared.file, index(channel.size()) * stride, os::Sharing::shared), shared.id);
    mine = region->data() + (index(channel.rank()) * stride);
    fill_in_steps(channel, stride, [&](Range part) { os::commit(mine + part.offset, part.bytes); });
  });
  return {region, mine};
}

std::shared_ptr<void> share(Channel& channel, const View& source, std::size_t bytes, int root) {
  const std::size_t length = whole_pages(bytes);
  const SharedFile shared = share_file(channel, root, 1, length);
  std::shared_ptr<os::Mapping> mapping;
  attempt_together(channel, [&] {
    if (channel.rank() == root) {
      const os::Mapping writable(shared.file, length, os::Sharing::shared);
      fill_in_steps(channel, bytes, [&](Range part) {
        os::commit(writable.data() + part.offset, part.bytes);
        source.read(part.offset, part.bytes, writable.data() + part.offset);
      });
    }
    // Not read-only, because PyTorch has no read-only tensors and a write would crash.
    mapping = std::make_shared<os::Mapping>(shared.file, length, os::Sharing::copy_on_write);
  });
  return {mapping, mapping->data()};
}

std::optional<RegionBase> find_region(const View& view) {
  return view.contiguous() ? Region::holding(view.data(), view.bytes()) : std::nullopt;
}

}  // namespace shoal::comm
