#pragma once

#include <shoal/error.h>
#include <shoal/export.h>
#include <shoal/object.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace shoal {

namespace pool {
class Engine;
}

struct PoolOptions {
  /// Without a number, cpu_count(), or this process's share inside a rank or a worker.
  std::optional<int> processes{};
  /// Each worker's limit for numeric libraries. Without one, what the user's variables say, or else
  /// the worker's share of the CPUs.
  std::optional<int> threads{};
  /// An item that runs longer is stopped, with its worker.
  std::optional<std::chrono::duration<double>> task_timeout{};
  /// How often an item runs again after it crashed its worker or was stopped.
  int retries = 0;
};

namespace detail {

/// A Pool of encoded items and results.
class SHOAL_API BytePool {
 public:
  using Function = std::function<void(std::string_view item, std::string& result)>;
  /// Encodes the next item, or returns false at the end.
  using Source = std::function<bool(std::string& item)>;
  using Sink = std::function<void(std::size_t index, std::string_view result)>;

  BytePool(const Function& function, const PoolOptions& options);

  [[nodiscard]] int size() const;
  void map(const Source& source, const Sink& sink, std::optional<std::size_t> chunksize) const;

 private:
  std::shared_ptr<pool::Engine> engine_;
};

/// `options` with no more workers than `items` can occupy.
SHOAL_API PoolOptions for_items(PoolOptions options, std::size_t items);

}  // namespace detail

/// Lasting worker processes that apply one function. Several threads may use a pool at once. Copies
/// share the workers, which end with the last copy.
template <Object Item, Object Result>
class Pool {
 public:
  /// Forks the workers. They, and any that replace them, see the program's memory as it is now.
  template <class F>
    requires std::is_invocable_r_v<Result, F&, Item&&>
  explicit Pool(F function, const PoolOptions& options = {})
      : pool_(
            [&](std::string_view item, std::string& result) {
              detail::encode<Result>(std::invoke(function, detail::decode<Item>(item)), result);
            },
            options) {}

  [[nodiscard]] int size() const { return pool_.size(); }

  /// The function's result for each item, in order. A `chunksize` replaces the adaptive one.
  ///
  /// If items throw, crash their workers or time out, the others still run, and then it throws
  /// WorkerError for the first. The pool stays usable.
  template <std::ranges::input_range Items = std::vector<Item>>
    requires std::convertible_to<std::ranges::range_reference_t<Items>, Item>
  // NOLINTNEXTLINE(modernize-use-nodiscard): the function may run for its effects.
  std::vector<Result> map(Items&& items, std::optional<std::size_t> chunksize = {}) const {
    std::vector<Result> results;
    if constexpr (std::ranges::sized_range<Items>) results.resize(std::ranges::size(items));
    auto next = std::ranges::begin(items);
    const auto source = [&](std::string& bytes) {
      if (next == std::ranges::end(items)) return false;
      detail::encode<Item>(*next, bytes);
      ++next;
      return true;
    };
    const auto sink = [&](std::size_t index, std::string_view bytes) {
      if (index >= results.size()) results.resize(index + 1);
      results[index] = detail::decode<Result>(bytes);
    };
    pool_.map(source, sink, chunksize);
    return results;
  }

 private:
  detail::BytePool pool_;
};

/// The function's result for each item, from workers that are forked for this call. They find the
/// items in their copy of the program's memory, so those can have any type. Throws like Pool::map.
template <class F, std::ranges::random_access_range Items>
  requires std::ranges::sized_range<Items>
auto map(F function, Items&& items, const PoolOptions& options = {}) {
  using Result = std::decay_t<std::invoke_result_t<F&, std::ranges::range_reference_t<Items>>>;
  static_assert(Object<Result>, "A result must be trivially copyable, a string or a vector.");
  const auto count = static_cast<std::size_t>(std::ranges::size(items));
  const auto at = [&](std::size_t index) -> Result {
    using Offset = std::ranges::range_difference_t<Items>;
    return std::invoke(function, std::ranges::begin(items)[static_cast<Offset>(index)]);
  };
  const Pool<std::size_t, Result> pool(at, detail::for_items(options, count));
  return pool.map(std::views::iota(std::size_t{0}, count));
}

}  // namespace shoal
