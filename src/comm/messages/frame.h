#pragma once

#include <shoal/types.h>

#include <cstdint>

#include "comm/core/shape.h"

namespace shoal::comm {

/// What a pipe carries. `bytes` of payload go with it.
struct Frame {
  enum class Kind : std::uint8_t {
    whole,  ///< A small message, with its elements.
    offer,  ///< A large message, with its Location if the receiver may fetch it.
    piece,  ///< The next part of message `id`.
    /// From the receiver: send message `id`, whose first `count` bytes I have fetched. With a
    /// Location, write it there.
    accept,
    fetched,  ///< From the receiver: I have copied the first `count` bytes myself.
    written,  ///< From the sender: I have written the first `count` bytes to your array.
  };

  Kind kind = Kind::whole;
  DType dtype = DType::uint8;
  bool is_object = false;
  bool is_in_block = false;  ///< The payload lies in the block `count`.
  std::int32_t tag = 0;
  std::uint64_t count = 0;
  Shape shape{};
  std::uint64_t id : 40 = 0;
  std::uint64_t bytes : 24 = 0;
};
static_assert(sizeof(Frame) == 32);

}  // namespace shoal::comm
