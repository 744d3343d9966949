#include "pool/remote/stream.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace shoal::pool {
namespace {

MappedBlob room_of(std::size_t bytes) {
  static constexpr std::align_val_t alignment{64};
  if (bytes < os::huge_page_bytes) {
    return {{operator new(bytes, alignment), [](void* data) { operator delete(data, alignment); }},
            bytes};
  }
  void* const data = os::allocate_huge(bytes);
  if (data == nullptr) throw std::bad_alloc();
  return {{data, std::free}, bytes};
}

}  // namespace

void FrameWriter::write_head(FrameKind kind, std::uint64_t id, std::uint64_t bytes) {
  tail_.put(FrameHead{static_cast<std::uint64_t>(kind), id, bytes});
  written_ += sizeof(FrameHead) + bytes;
}

void FrameWriter::write(FrameKind kind, std::uint64_t id, std::string_view contents) {
  write_head(kind, id, contents.size());
  tail_.append(contents);
}

void FrameWriter::write(FrameKind kind, std::uint64_t id, MappedBlob contents) {
  write_head(kind, id, contents.size);
  seal();
  parts_.push_back(std::move(contents));
}

void FrameWriter::seal() {
  const auto bytes = std::make_shared<Bytes>(std::move(tail_));
  parts_.push_back({{bytes, bytes->data()}, bytes->size()});
}

std::size_t FrameWriter::ready(std::size_t most) const {
  const std::uint64_t room = window - (taken_ - confirmed_);
  const std::uint64_t bytes = std::min<std::uint64_t>(written_ - taken_, most);
  return bytes <= room ? bytes : 0;
}

void FrameWriter::take(std::span<std::byte> packet) {
  taken_ += packet.size();
  while (!packet.empty()) {
    if (parts_.empty()) seal();
    const MappedBlob& front = parts_.front();
    const std::size_t bytes = std::min(packet.size(), front.size - front_taken_);
    std::copy_n(static_cast<const std::byte*>(front.memory.get()) + front_taken_, bytes,
                packet.data());
    packet = packet.subspan(bytes);
    front_taken_ += bytes;
    if (front_taken_ < front.size) continue;
    parts_.pop_front();
    front_taken_ = 0;
  }
}

void FrameReader::read(std::string_view bytes, os::FunctionRef<void(const Frame&)> accept) {
  count_ += bytes.size();
  const auto fill = [&](void* to, std::size_t offset, std::size_t size) {
    const std::size_t copied = bytes.copy(static_cast<char*>(to) + offset, size - offset);
    bytes.remove_prefix(copied);
    filled_ += copied;
    return offset + copied == size;
  };
  while (!bytes.empty()) {
    if (filled_ < sizeof(head_)) {
      if (!fill(&head_, filled_, sizeof(head_))) return;
      contents_ = room_of(head_.bytes);
    }
    if (!fill(contents_.memory.get(), filled_ - sizeof(head_), contents_.size)) return;
    filled_ = 0;
    accept({static_cast<FrameKind>(head_.kind), head_.id, std::exchange(contents_, {})});
  }
}

}  // namespace shoal::pool
