#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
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

/// Every rank's `bytes`: on `root`, or without one on every rank.
std::vector<std::string> gather_bytes(Communicator& group, std::string_view bytes,
                                      std::optional<int> root, std::uint64_t type = 0);

void send_bytes(Communicator& group, std::string bytes, int dst, int tag, std::uint64_t type = 0);
/// Empty for no_rank.
std::string recv_bytes(Communicator& group, int src, int tag, std::uint64_t type = 0);

/// The elements of Group::empty.
std::shared_ptr<void> empty_array(Communicator& group, DType dtype,
                                  std::span<const std::uint64_t> shape, Users users = Users::ranks,
                                  Backing backing = Backing::at_once);

/// What the other ranks need to know of an array that only the root has.
struct ArrayInfo {
  static constexpr std::size_t max_axes = 65;

  DType dtype = DType::uint8;
  std::uint8_t kind = 0;  ///< For the caller, such as which library's array it is.
  std::uint8_t axes = 0;
  bool has_counts = false;
  std::uint32_t remark_bytes = 0;
  std::uint64_t type = 0;  ///< Its Shape::type(). Records have their bytes as the last axis.
  std::array<std::uint64_t, max_axes> extents{};

  [[nodiscard]] std::span<const std::uint64_t> shape() const { return {extents.data(), axes}; }
  [[nodiscard]] std::size_t count() const;
  /// Of one step along the first axis.
  [[nodiscard]] std::size_t row_bytes() const;
};

/// An array that only the root has, as each rank passes it.
struct RootArray {
  int root = 0;
  View elements{};
  ArrayInfo info{};
  std::string remark{};  ///< For the caller.
  /// For scatter: the rows for each rank, if they are not equal. Other ranks may leave them out.
  std::vector<std::size_t> counts{};
};

/// An array of the caller's, which a call fills in place of a new one.
struct GivenArray {
  View elements;
  ArrayInfo info;
};

/// A dense array that a call has made. It has no elements if it was given one.
struct NewArray {
  ArrayInfo info;
  std::shared_ptr<void> elements{};
  std::string remark{};
};

// The bodies of calls that may run in the background. A given array that does not fit the result
// breaks the group.

/// Returns the root's array, stored once.
NewArray share_array(Collectives& all, const RootArray& source);

/// Returns this rank's part of the first axis.
NewArray scatter_array(Collectives& all, const RootArray& source,
                       const std::optional<GivenArray>& out);

/// Returns the rows of all ranks, of which each may have any number: on `root`, or on every rank.
NewArray gather_rows(Collectives& all, const GivenArray& mine, std::optional<int> root,
                     const std::optional<GivenArray>& out);

/// Sends `counts[r]` rows to rank r, and returns those that it gets.
NewArray exchange_rows(Collectives& all, const GivenArray& mine,
                       std::span<const std::size_t> counts, const std::optional<GivenArray>& out);

/// The bytes of all ranks, one after another.
struct GatheredBytes {
  std::shared_ptr<void> data;
  std::vector<std::size_t> lengths;
};

GatheredBytes gather_uneven(Collectives& all, const View& mine);

}  // namespace shoal::comm
