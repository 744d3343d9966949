#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bindings/pool/format.h"
#include "bindings/pool/identity_map.h"
#include "pool/shared/message.h"

namespace shoal::python {

/// Finds the objects that many items of a job have in common, and knows where each was stored.
///
/// An object is written into each item until that has cost more than storing it, which makes it a
/// piece. Everything within a piece is then referred to there. So an item that has a graph and one
/// of its nodes still finds the node in the graph.
class Repeats {
 public:
  struct Options {
    /// If not, the program may change an object between two items, and only strings are repeats.
    bool are_items_settled;
    /// A piece may be dropped once so many items have gone without it.
    std::uint64_t span;
  };

  explicit Repeats(Options options) : options_(options) {}

  /// Follows each item. It may forget pieces.
  void end_item();

  /// Where `object` was stored, if it was. `writer` then keeps that piece.
  std::optional<RepeatedPlace> find(PyObject* object, pool::MessageWriter& writer) {
    const auto number = pieces_.empty() ? std::nullopt : stored_.find(object);
    return number ? std::optional(use(*number, writer)) : std::nullopt;
  }

  /// Notes that writing `object` has taken `bytes`.
  void note(PyObject* object, std::uint64_t bytes);
  /// Whether earlier items have spent so much on `object` that it should become a piece.
  [[nodiscard]] bool is_due(PyObject* object) const {
    if (sightings_.empty()) return false;
    const Sighting& seen = sightings_[slot_of(object)];
    return seen.object.ptr() == object && seen.spent >= price_of_piece && seen.item != item_ &&
           !seen.is_refused;
  }

  /// Call it before a piece is written, and add() after. If that fails, `due` are not due again.
  void begin_piece(std::span<const nb::object> due);
  /// Stores the message in `writer`, whose numbered objects are `objects`.
  void add(pool::MessageWriter& writer, const std::vector<nb::object>& objects);

  /// Stores the memory of a contiguous memoryview, unless this item or the last has. So a large
  /// array is stored once, although its first item cannot know that it is a repeat.
  std::shared_ptr<const pool::SharedBlob> store(nb::handle view, const pool::MessageWriter& writer);

  [[nodiscard]] bool are_items_settled() const { return options_.are_items_settled; }

 private:
  static constexpr unsigned slot_bits = 10;
  /// In bytes of items. A piece takes a page, and a system call on each side.
  static constexpr std::uint64_t price_of_piece = 4096;

  struct Sighting {
    nb::object object;
    std::uint64_t spent = 0;
    std::uint64_t item = 0;
    bool is_refused = false;
  };
  struct Piece {
    std::uint32_t id;
    std::shared_ptr<const pool::StoredMessage> message;
    std::vector<nb::object> objects;
    std::vector<Piece*> parts;  ///< The pieces that it refers to.
    std::uint64_t last_item;
    bool is_counted = false;  ///< Among the bytes of an item.
  };
  struct Buffer {
    nb::object view;
    std::shared_ptr<const pool::SharedBlob> blob;
    std::uint64_t last_item;
  };

  static std::size_t slot_of(PyObject* object) { return hash_of(object) >> (32 - slot_bits); }
  RepeatedPlace use(std::uint32_t number, pool::MessageWriter& writer);
  void touch(Piece& piece) const;
  void index(Piece& piece);
  void forget_idle_pieces();

  Options options_;
  std::uint64_t item_ = 0;
  std::vector<Sighting> sightings_;
  std::uint64_t newly_sighted_bytes_ = 0;
  std::vector<std::unique_ptr<Piece>> pieces_;
  std::uint32_t pieces_made_ = 0;
  std::uint64_t piece_bytes_ = 0;
  std::uint64_t piece_bytes_after_forgetting_ = 0;
  IdentityMap stored_;
  std::vector<std::pair<Piece*, std::uint32_t>> places_;  ///< By the numbers of `stored_`.
  std::vector<Piece*> used_lately_;
  std::vector<Buffer> buffers_;
};

}  // namespace shoal::python
