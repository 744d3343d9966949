#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/communicator.h"
#include "comm/core/view.h"
#include "comm/shared_arrays.h"

// Collective calls that make their result, instead of filling an array of the caller's.
namespace shoal::comm {

/// Replaces `bytes` with the root's. Here and below, the ranks must agree on `type`.
void broadcast_bytes(Communicator& group, std::string& bytes, int root, std::uint64_t type = 0);

std::vector<std::string> all_gather_bytes(Communicator& group, std::string_view bytes,
                                          std::uint64_t type = 0);

/// The elements of Group::empty.
std::shared_ptr<void> empty_array(Communicator& group, DType dtype,
                                  std::span<const std::uint64_t> shape, Users users = Users::ranks);

/// What the other ranks need to know of an array that only the root has.
struct ArrayInfo {
  static constexpr std::size_t max_axes = 64;

  DType dtype = DType::uint8;
  std::uint8_t kind = 0;  ///< For the caller, such as which library's array it is.
  std::uint8_t axes = 0;
  std::array<std::uint64_t, max_axes> extents{};

  [[nodiscard]] std::span<const std::uint64_t> shape() const { return {extents.data(), axes}; }
  [[nodiscard]] std::size_t count() const;
};

/// A dense array that a call has made.
struct NewArray {
  ArrayInfo info;
  std::shared_ptr<void> elements;
};

// The bodies of calls that may run in the background. Only the root's `source` and `info` count.

/// Returns the root's array, stored once.
NewArray share_array(Collectives& all, const View& source, ArrayInfo info, int root);

/// Returns this rank's part of the first axis, which divides evenly.
NewArray scatter_array(Collectives& all, const View& source, ArrayInfo info, int root);

/// The bytes of all ranks, one after another.
struct GatheredBytes {
  std::shared_ptr<void> data;
  std::vector<std::size_t> lengths;
};

GatheredBytes gather_uneven(Collectives& all, const View& mine);

}  // namespace shoal::comm
