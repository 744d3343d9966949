#include "comm/messages/net_pipe.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace shoal::comm {
namespace {

// A ring without the memory: the reader tells the writer now and then how far it has come.
class NetPipe final : public Pipe {
 public:
  NetPipe(const GroupLink& group_link, int rank)
      : Pipe(room), group_link_(group_link), rank_(rank) {}

  bool try_write(const Frame& frame, const View& source, std::size_t offset) override {
    const std::size_t bytes = sizeof(frame) + frame.bytes;
    while (written_ + footprint(frame) > credited_ + room) {
      const auto credit = group_link_.try_take(rank_, PacketKind::credit);
      if (!credit) return false;
      credited_ = value_in<std::uint64_t>(*credit);
    }
    const Packet packet = group_link_.make(PacketKind::mail, bytes);
    std::byte* payload = payload_of(packet).data();
    std::memcpy(payload, &frame, sizeof(frame));
    if (frame.bytes > 0) source.read(offset, frame.bytes, payload + sizeof(frame));
    group_link_.send(rank_, packet);
    written_ += footprint(frame);
    return true;
  }

  std::size_t try_write_piece(const Piece& piece, const View& source) override {
    const std::size_t bytes = std::min(source.bytes() - piece.offset, std::size_t{256} * 1024);
    const Frame frame{.kind = Frame::Kind::piece, .id = piece.id, .bytes = bytes};
    return try_write(frame, source, piece.offset) ? bytes : 0;
  }

  bool front(Frame& frame) override {
    if (!front_) front_ = group_link_.try_take(rank_, PacketKind::mail);
    if (front_) frame = value_in<Frame>(*front_);
    return front_.has_value();
  }

  void pop(const Frame& frame, const View& target, std::size_t offset) override {
    const Packet packet = std::exchange(front_, std::nullopt).value_or(Packet{});
    if (frame.bytes > 0)
      target.write(offset, frame.bytes, payload_of(packet).data() + sizeof(frame));
    consumed_ += footprint(frame);
    if (consumed_ - reported_ < room / 4) return;
    reported_ = consumed_;
    group_link_.send(rank_, group_link_.make(PacketKind::credit, View::bytes_of(reported_)));
  }

 private:
  // Small messages have 2 MiB. The rest is for pieces that go ahead.
  static constexpr std::size_t room = std::size_t{2304} * 1024;

  // With what the queues of the network spend on it.
  static std::size_t footprint(const Frame& frame) { return 512 + frame.bytes; }

  const GroupLink& group_link_;
  int rank_;
  std::optional<Packet> front_;
  std::uint64_t written_ = 0;
  std::uint64_t credited_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t reported_ = 0;
};

}  // namespace

std::unique_ptr<Pipe> pipe_to(const GroupLink& group_link, int rank) {
  return std::make_unique<NetPipe>(group_link, rank);
}

}  // namespace shoal::comm
