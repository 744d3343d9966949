#include "comm/shared_arrays.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>

#include "comm/coll/intra/movement.h"
#include "comm/shm/fd_exchange.h"
#include "os/memory.h"
#include "os/self.h"
#include "os/shared_memory.h"
#include "os/socket.h"

namespace shoal::comm {
namespace {

// Notes what ran out of memory on this rank, until all ranks compare.
class Attempts {
 public:
  /// Does nothing once an attempt has failed.
  void attempt(os::FunctionRef<void()> step) {
    try {
      if (reason_[0] == '\0') step();
    } catch (const MemoryError& error) {
      std::string_view(error.what()).copy(reason_.data(), reason_.size() - 1);
    }
  }

  /// Collective. Throws on every rank if an attempt has failed on any.
  void settle(Collectives& all) {
    std::int32_t first = reason_[0] == '\0' ? all.size() : all.rank();
    const View lowest(&first, 1, DType::int32);
    all.reduce(lowest, lowest, Op::min, std::nullopt);
    if (first == all.size()) return;
    all.broadcast(View::bytes_of(reason_), first);
    all.channel().finish();
    throw MemoryError(
        fmt::format("{}: on rank {}, {}", all.channel().where(), first, reason_.data()));
  }

 private:
  std::array<char, 256> reason_{};
};

struct SharedFile {
  os::Fd file;
  std::uint64_t id = 0;
};

// Gives each node a new memory file, which the local rank `host` makes if there is room for
// `needed`. That is a double, so that a request which overflows `bytes` is refused.
SharedFile share_file(Collectives& all, int host, std::size_t bytes, double needed) {
  Channel& channel = all.channel();
  SharedFile shared;
  const bool is_host = channel.local_rank() == host;
  Attempts attempts;
  attempts.attempt([&] {
    os::check_room(needed);
    if (is_host) shared.file = os::create_memory_file("shoal-array", bytes);
  });
  attempts.settle(all);

  os::Fd listener;
  while (is_host && !listener) {
    shared.id = os::random_bits() | 1U;
    listener = os::listen_on(name_from(shared.id));
  }
  broadcast(channel, View::bytes_of(shared.id), host);

  Deadline deadline(channel.health().timeouts());
  if (is_host) {
    std::vector<int> missing;
    for (int peer = 0; peer < channel.local_size(); ++peer) {
      if (peer != host) missing.push_back(peer);
    }
    const auto admit = [&](const Guest& guest) -> std::optional<std::string> {
      if (std::erase(missing, guest.rank) > 0) return std::nullopt;
      return fmt::format("process {} asked for the array, but is not a member.", guest.pid);
    };
    const auto refusal =
        hand_out(std::move(listener), shared.file, channel.local_size() - 1, admit,
                 [&](os::Seconds waited) { channel.check_waiting_for(missing, waited, deadline); });
    if (refusal) channel.fail(FailureKind::mismatch, all.rank(), *refusal);
  } else {
    shared.file = fetch(
        name_from(shared.id), channel.local_rank(), channel.local_size(),
        [&](os::Seconds waited) { channel.check_waiting_for(std::array{host}, waited, deadline); });
  }
  // A rank without the file has lost the host, and learns why here.
  channel.sync();
  return shared;
}

// Writing to the file spares the kernel from mapping and clearing pages that are then overwritten.
void store(const os::Fd& file, std::size_t offset, const View& piece) {
  if (piece.contiguous())
    return os::write_to_memory_file(file, offset, {piece.data(), piece.bytes()});
  std::vector<std::byte> packed(piece.bytes());
  piece.read(0, packed.size(), packed.data());
  os::write_to_memory_file(file, offset, packed);
}

std::size_t whole_pages(std::size_t bytes) {
  return round_up(std::max<std::size_t>(bytes, 1), os::page_size());
}

}  // namespace

std::shared_ptr<void> allocate(Collectives& all, std::size_t bytes, Users users, Backing backing) {
  Channel& channel = all.channel();
  const std::size_t stride = whole_pages(bytes);
  SharedFile shared = share_file(all, 0, index(channel.local_size()) * stride,
                                 channel.local_size() * static_cast<double>(stride));
  std::shared_ptr<os::SharedMemory> region;
  std::byte* mine = nullptr;
  Attempts attempts;
  attempts.attempt([&] {
    region = os::SharedMemory::map(
        std::move(shared.file), index(channel.local_size()) * stride,
        {.group_id = shared.id, .is_for_workers = users == Users::ranks_and_workers});
    mine = region->data() + (index(channel.local_rank()) * stride);
    if (backing == Backing::on_first_use) return;
    in_steps(channel, stride, [&](Range part) { os::commit(mine + part.offset, part.bytes); });
  });
  attempts.settle(all);
  return {region, mine};
}

os::Fd node_file(Collectives& all, std::size_t bytes, std::size_t needed) {
  return share_file(all, 0, bytes, static_cast<double>(needed)).file;
}

std::shared_ptr<void> share(Collectives& all, const View& source, std::size_t bytes, int root) {
  const std::size_t length = whole_pages(bytes);
  const SharedFile shared =
      share_file(all, all.local_sender(root), length, static_cast<double>(length));
  std::shared_ptr<os::Mapping> mapping;
  Attempts attempts;
  // Not read-only, because PyTorch has no read-only tensors and a write would crash.
  attempts.attempt([&] {
    mapping = std::make_shared<os::Mapping>(shared.file, length, os::Sharing::copy_on_write);
  });
  all.spread(source, bytes, root, [&](Range part, const View& piece) {
    attempts.attempt([&] { store(shared.file, part.offset, piece); });
  });
  attempts.settle(all);
  return {mapping, mapping->data()};
}

}  // namespace shoal::comm
