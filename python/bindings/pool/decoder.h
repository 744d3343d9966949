#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "bindings/pool/format.h"
#include "bindings/pool/snapshot.h"
#include "pool/worker/worker.h"

namespace shoal::python {

/// Reads the items or the results of one job, in the format of format.h.
class Decoder {
 public:
  /// Only with a `worker` can messages refer to pieces.
  explicit Decoder(pool::Worker* worker = nullptr) : worker_(worker) {}

  nb::object decode(const pool::Message& message);

  /// From now on, repeated objects are as the parent sent them, whatever items have done to them.
  void renew_repeats();

 private:
  class Reader;

  /// The numbered objects of a message.
  struct Objects {
    std::vector<nb::object> all;
    std::vector<nb::object> containers;  ///< Those that a Snapshot can check. Only for a piece.
    bool has_others = false;             ///< That may change unnoticed.
    bool has_repeats = false;
  };
  struct Piece {
    Objects objects;
    std::optional<Snapshot> snapshot;
    bool was_used = true;
  };

  nb::object read(const pool::Message& message);
  nb::object constant_of(nb::handle pickled);
  nb::object repeated_at(const RepeatedPlace& place);

  pool::Worker* worker_;
  nb::object constants_;  ///< A dict, by their pickles.
  std::vector<nb::object> spare_;
  std::map<std::uint32_t, Piece> pieces_;
};

}  // namespace shoal::python
