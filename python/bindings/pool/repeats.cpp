#include "bindings/pool/repeats.h"

#include <algorithm>

#include "bindings/gil.h"
#include "bindings/pool/pickled.h"

namespace shoal::python {
namespace {

// Below this, writing an object takes hardly longer than referring to it.
constexpr std::uint64_t smallest_repeat = 40;
constexpr std::uint64_t items_until_stale = 4096;
// Sightings keep objects alive. After so many bytes, those that nothing else keeps are let go.
constexpr std::uint64_t bytes_between_sweeps = std::uint64_t{1} << 20U;
constexpr std::uint64_t piece_bytes_to_spare = std::uint64_t{16} << 20U;
// Buffers are searched one by one.
constexpr std::size_t most_buffers = 1024;

}  // namespace

void Repeats::note(PyObject* object, std::uint64_t bytes) {
  if (bytes < smallest_repeat) return;
  const bool is_string = PyBytes_CheckExact(object) || PyUnicode_CheckExact(object);
  if (!options_.are_items_settled && !is_string) return;
  if (sightings_.empty()) sightings_.resize(std::size_t{1} << slot_bits);
  Sighting& seen = sightings_[slot_of(object)];
  if (seen.object.ptr() == object) {
    if (std::exchange(seen.item, item_) != item_) seen.spent += bytes;
  } else if (2 * bytes > seen.spent || item_ - seen.item > items_until_stale) {
    seen = {.object = nb::borrow(object), .spent = bytes, .item = item_};
    newly_sighted_bytes_ += bytes;
  }
}

void Repeats::end_item() {
  std::erase_if(buffers_, [&](const Buffer& buffer) { return buffer.last_item != item_; });
  used_lately_.clear();
  ++item_;
  if (piece_bytes_ > (2 * piece_bytes_after_forgetting_) + piece_bytes_to_spare) {
    forget_idle_pieces();
  }
  if (newly_sighted_bytes_ < bytes_between_sweeps) return;
  newly_sighted_bytes_ = 0;
  for (Sighting& seen : sightings_) {
    if (seen.object.is_valid() && Py_REFCNT(seen.object.ptr()) == 1) seen = {};
  }
}

RepeatedPlace Repeats::use(std::uint32_t number, pool::MessageWriter& writer) {
  const auto [piece, object] = places_[number];
  touch(*piece);
  if (used_lately_.empty() || used_lately_.back() != piece) used_lately_.push_back(piece);
  writer.keep(piece->message, std::exchange(piece->is_counted, true) ? 0 : piece->message->bytes());
  const pool::Blob blob = piece->message->blob();
  return {.piece = piece->id,
          .offset = static_cast<std::uint32_t>(blob.offset / pool::large_bytes),
          .size = static_cast<std::uint32_t>(blob.size),
          .object = object};
}

// So no piece is forgotten before those that refer to it.
void Repeats::touch(Piece& piece) const {
  if (std::exchange(piece.last_item, item_) == item_) return;
  for (Piece* part : piece.parts) touch(*part);
}

void Repeats::begin_piece(std::span<const nb::object> due) {
  used_lately_.clear();
  for (const nb::object& object : due) {
    if (Sighting& seen = sightings_[slot_of(object.ptr())]; seen.object.is(object)) {
      seen.is_refused = true;
    }
  }
}

void Repeats::add(pool::MessageWriter& writer, const std::vector<nb::object>& objects) {
  Piece& piece = *pieces_.emplace_back(
      std::make_unique<Piece>(Piece{.id = ++pieces_made_,
                                    .message = std::make_shared<pool::StoredMessage>(writer),
                                    .objects = objects,
                                    .parts = used_lately_,
                                    .last_item = item_}));
  for (const nb::object& object : objects) {
    if (Sighting& seen = sightings_[slot_of(object.ptr())]; seen.object.is(object)) seen = {};
  }
  index(piece);
}

void Repeats::index(Piece& piece) {
  piece_bytes_ += std::max(piece.message->bytes(), price_of_piece);
  for (std::uint32_t number = 0; number < piece.objects.size(); ++number) {
    stored_.add(piece.objects[number].ptr());
    places_.emplace_back(&piece, number);
  }
}

void Repeats::forget_idle_pieces() {
  stored_.clear();
  places_.clear();
  piece_bytes_ = 0;
  std::erase_if(pieces_,
                [&](const auto& piece) { return item_ - piece->last_item > options_.span; });
  for (const auto& piece : pieces_) index(*piece);
  piece_bytes_after_forgetting_ = piece_bytes_;
}

std::shared_ptr<const pool::SharedBlob> Repeats::store(nb::handle view,
                                                       const pool::MessageWriter& writer) {
  const std::span<const std::byte> bytes = bytes_in(view);
  const auto known = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    const std::span<const std::byte> other = bytes_in(buffer.view);
    return other.data() == bytes.data() && other.size() == bytes.size();
  });
  if (known != buffers_.end()) {
    known->last_item = item_;
    return known->blob;
  }
  auto blob = value_without_gil(
      [&] { return std::make_shared<const pool::SharedBlob>(writer.store(), bytes); });
  if (buffers_.size() < most_buffers) buffers_.push_back({nb::borrow(view), blob, item_});
  return blob;
}

}  // namespace shoal::python
