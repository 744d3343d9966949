#pragma once

#include <cstddef>
#include <cstdint>

// Python objects as a pool's messages.
//
// Each item and each result is a message of its own, so that any worker can take any item and a
// crash loses only one. With pickle, each would pay for naming its classes and for starting a
// pickler. So this format follows pickle's protocol, with `__reduce_ex__` and the rest, but what
// recurs is worked out once for a whole job. Whatever goes wrong is left to pickle itself.
//
// A value is a tag and what that calls for. Counts and numbers of objects have 32 bits. The objects
// of a message are numbered in the order in which they begin, so that later values can refer to
// them.
namespace shoal::python {

enum class Tag : std::uint8_t {
  none,
  yes,
  no,
  integer,       ///< 64 bits.
  long_integer,  ///< A text, in hexadecimal.
  real,
  text,          ///< A count, and UTF-8.
  bytes,         ///< A count, and the bytes.
  common_text,   ///< A count of 8 bits, and ASCII. Other messages probably have it too.
  common_bytes,  ///< The same for bytes.
  tuple,         ///< A count, and the values.
  earlier,       ///< An object's number.
  again,         ///< An object's number, and that object once more, since its making needs it.
  repeated,      ///< A RepeatedPlace.
  pickle,        ///< Only for a whole message.

  // Each of the rest begins a numbered object.
  numbered,  ///< A string or a tuple that may be referred to.
  list,
  dict,
  set,
  frozenset,
  bytearray,
  buffer,      ///< Whether it is read-only, and an attachment's position.
  array,       ///< Of NumPy.
  scalar,      ///< Of NumPy.
  constant,    ///< A bytes value, which is a pickle of something that lasts for the job.
  instance,    ///< A class, a count, and the names and values in its `__dict__`.
  new_object,  ///< A class, a tuple for its `__new__`, and the Extras.
  reduced,     ///< A callable, a tuple for it, and the Extras.
};

/// Flags for what follows the making of an object, in this order.
enum Extras : std::uint8_t {
  with_items = 1,   ///< A count, and the values to append.
  with_pairs = 2,   ///< A count, and the keys and values to set.
  with_setter = 4,  ///< What sets the state.
  with_state = 8,
};

/// An object within a piece. A piece is a StoredMessage with something that many items have.
struct RepeatedPlace {
  std::uint32_t piece;   ///< Unique in the job.
  std::uint32_t offset;  ///< Of its blob, in units of pool::large_bytes.
  std::uint32_t size;
  std::uint32_t object;  ///< Its number in that message.
};

/// Whether a shared array travels by reference. Only the parent can keep one alive for its reader.
enum class Sender : std::uint8_t { parent, worker };

/// Classes and the like are forgotten beyond this many, in case a job keeps making new ones.
inline constexpr std::size_t most_constants = 4096;

}  // namespace shoal::python
