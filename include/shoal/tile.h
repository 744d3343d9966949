#pragma once

#include <shoal/export.h>

#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <ranges>
#include <span>

namespace shoal {

struct TileOptions {
  /// The size of a tile. Without one, the caches suggest it and the first tiles settle it.
  std::optional<std::size_t> tile_bytes{};
  /// The bytes that an element stands for, such as a row's for a range of row numbers. Without a
  /// number, its size.
  std::optional<std::size_t> item_bytes{};
  /// How many processes or threads share the caches. Without a number, this node's ranks or the
  /// workers of the pool that this process is in.
  std::optional<int> workers{};
};

namespace detail {

SHOAL_API std::size_t for_each_tile(
    std::size_t count, std::size_t item_bytes, const TileOptions& options,
    const std::function<void(std::size_t begin, std::size_t end)>& body);

template <std::ranges::random_access_range Range>
auto tile_of(Range& range, std::size_t begin, std::size_t end) {
  using Offset = std::ranges::range_difference_t<Range>;
  if constexpr (std::ranges::contiguous_range<Range>) {
    return std::span(std::ranges::data(range) + begin, end - begin);
  } else {
    const auto first = std::ranges::begin(range);
    return std::ranges::subrange(first + static_cast<Offset>(begin),
                                 first + static_cast<Offset>(end));
  }
}

}  // namespace detail

/// Calls `function` on consecutive tiles that cover `range` once, on this thread. A tile is a
/// std::span if the range is contiguous, and else a subrange. A second parameter gets the position
/// of its first element. Returns the tile size that it ended with, in bytes.
template <std::ranges::random_access_range Range, class F>
  requires std::ranges::sized_range<Range>
std::size_t for_each_tile(Range&& range, F function, const TileOptions& options = {}) {
  const auto body = [&](std::size_t begin, std::size_t end) {
    auto tile = detail::tile_of(range, begin, end);
    if constexpr (std::invocable<F&, decltype(tile), std::size_t>) {
      std::invoke(function, std::move(tile), begin);
    } else {
      std::invoke(function, std::move(tile));
    }
  };
  return detail::for_each_tile(
      static_cast<std::size_t>(std::ranges::size(range)),
      options.item_bytes.value_or(sizeof(std::ranges::range_value_t<Range>)), options, body);
}

}  // namespace shoal
