#include "comm/nodes/uplink.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "os/text.h"

namespace shoal::comm {
namespace {

// A ring without the memory: the reader tells the writer now and then how far it has come.
class FarPipe final : public Pipe {
 public:
  FarPipe(const Uplink& uplink, int rank) : uplink_(uplink), rank_(rank) {}

  [[nodiscard]] std::size_t piece_bytes() const override { return capacity / 8; }

  bool try_write(const Frame& frame, const View& source, std::size_t offset) override {
    const std::size_t bytes = sizeof(frame) + frame.bytes;
    while (written_ + footprint(frame) > credited_ + capacity) {
      const auto credit = uplink_.try_take(rank_, Lane::credit);
      if (!credit) return false;
      credited_ = value_in<std::uint64_t>(*credit);
    }
    const Packet packet = uplink_.make(Lane::mail, bytes);
    std::byte* payload = payload_of(packet).data();
    std::memcpy(payload, &frame, sizeof(frame));
    if (frame.bytes > 0) source.read(offset, frame.bytes, payload + sizeof(frame));
    uplink_.send(rank_, packet);
    written_ += footprint(frame);
    return true;
  }

  std::optional<Frame> front() override {
    if (!front_) front_ = uplink_.try_take(rank_, Lane::mail);
    return front_ ? std::optional(value_in<Frame>(*front_)) : std::nullopt;
  }

  void pop(const Frame& frame, const View& target, std::size_t offset) override {
    const Packet packet = std::exchange(front_, std::nullopt).value_or(Packet{});
    if (frame.bytes > 0)
      target.write(offset, frame.bytes, payload_of(packet).data() + sizeof(frame));
    consumed_ += footprint(frame);
    if (consumed_ - reported_ < capacity / 4) return;
    reported_ = consumed_;
    uplink_.send(rank_, uplink_.make(Lane::credit, View::bytes_of(reported_)));
  }

 private:
  static constexpr std::size_t capacity = std::size_t{2} * 1024 * 1024;

  // With what the queues of the network spend on it.
  static std::size_t footprint(const Frame& frame) { return 512 + frame.bytes; }

  const Uplink& uplink_;
  int rank_;
  std::optional<Packet> front_;
  std::uint64_t written_ = 0;
  std::uint64_t credited_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t reported_ = 0;
};

}  // namespace

Reach Reach::whole(std::shared_ptr<Fabric> fabric) {
  std::vector<int> addresses(fabric->labels().size());
  std::iota(addresses.begin(), addresses.end(), 0);
  return {std::move(fabric), std::move(addresses)};
}

Reach Reach::part(const std::vector<int>& ranks) const {
  Reach some{fabric, {}};
  for (const int rank : ranks) some.addresses.push_back(addresses[index(rank)]);
  return some;
}

std::vector<std::uint64_t> Reach::labels() const {
  std::vector<std::uint64_t> labels;
  for (const int address : addresses) labels.push_back(fabric->labels()[index(address)]);
  return labels;
}

std::uint64_t Reach::id_for(const std::string& key) const {
  return os::stable_hash(fmt::format("{}/{}", key, addresses));
}

Uplink::Uplink(Reach reach, const std::string& key, const Roster& roster, Health& health,
               os::Bell& bell)
    : reach_(std::move(reach)), bell_(bell), id_(fabric().open(reach_.id_for(key), health, bell)) {
  health.on_report([this, &roster](const Failure& failure) {
    for (int node = 0; node < roster.node_count(); ++node) {
      if (node != roster.node()) fabric().tell(id_, address_of(roster.leader_of(node)), failure);
    }
  });
}

Packet Uplink::make(Lane lane, const View& contents) const {
  Packet packet = make(lane, contents.bytes());
  contents.read(0, contents.bytes(), payload_of(packet).data());
  return packet;
}

std::optional<Departure> Uplink::departure(int rank) const {
  const auto how = fabric().departure(id_, address_of(rank));
  if (!how) return std::nullopt;
  return Departure{rank, false, fmt::format("rank {} (on another node) {}", rank, *how)};
}

std::unique_ptr<Pipe> Uplink::pipe_to(int rank) const {
  return std::make_unique<FarPipe>(*this, rank);
}

}  // namespace shoal::comm
