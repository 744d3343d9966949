#pragma once

#include <shoal/export.h>
#include <shoal/object.h>
#include <shoal/shared_array.h>
#include <shoal/types.h>
#include <shoal/work.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shoal {

namespace comm {
class Communicator;
struct GroupAccess;
}  // namespace comm

/// A number of elements for each rank of a group.
using Counts = std::span<const std::size_t>;

/// The `src` of a receive that takes a message from whichever rank sends one.
inline constexpr int any_source = -1;

/// A `dst` or `src` with which a send or a receive does nothing, as at the edge of a grid.
inline constexpr int no_rank = std::numeric_limits<int>::min();

/// A cheap handle on processes that work together. Every `root`, `src` and `dst` is a rank in it.
///
/// All ranks must make the same collective calls in the same order; the calls take effect in that
/// order, asynchronous or not. If they differ, each rank throws MismatchError; the root of a small
/// broadcast may do so only in a later call. That, PeerError and TimeoutError break the group: from
/// then on every call on every member throws the first cause.
class SHOAL_API Group {
 public:
  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;

  /// Returns once every rank has called it.
  void barrier() const;
  Work barrier_async() const;

  /// Replaces `data` on every rank with the root's.
  void broadcast(Buffer data, int root = 0) const;
  Work broadcast_async(Buffer data, int root = 0) const;

  /// Replaces `data` on every rank with the element-wise reduction over all ranks: in rank order
  /// on each node, and then in node order. The result is bit-identical on all of them.
  void all_reduce(Buffer data, Op op = Op::sum) const;
  Work all_reduce_async(Buffer data, Op op = Op::sum) const;

  /// Like all_reduce on the root. The other ranks' `data` is untouched.
  void reduce(Buffer data, int root = 0, Op op = Op::sum) const;
  Work reduce_async(Buffer data, int root = 0, Op op = Op::sum) const;

  /// The same two into `out`, which leave `in` alone. In reduce, the other ranks' `out` is ignored.
  void all_reduce(ConstBuffer in, Buffer out, Op op = Op::sum) const;
  Work all_reduce_async(LastingBuffer in, Buffer out, Op op = Op::sum) const;
  void reduce(ConstBuffer in, Buffer out, int root = 0, Op op = Op::sum) const;
  Work reduce_async(LastingBuffer in, Buffer out, int root = 0, Op op = Op::sum) const;

  /// The same three for a number, which they return.
  template <Element T>
  [[nodiscard]] T broadcast(T value, int root = 0) const {
    broadcast(std::span(&value, 1), root);
    return value;
  }
  template <Element T>
  [[nodiscard]] T all_reduce(T value, Op op = Op::sum) const {
    all_reduce(std::span(&value, 1), op);
    return value;
  }
  template <Element T>
  [[nodiscard]] T reduce(T value, int root = 0, Op op = Op::sum) const {
    reduce(std::span(&value, 1), root, op);
    return value;
  }

  /// Fills `out` with every rank's `in`, in rank order. With `counts`, rank r gives `counts[r]`.
  void all_gather(ConstBuffer in, Buffer out, Counts counts = {}) const;
  Work all_gather_async(LastingBuffer in, Buffer out, Counts counts = {}) const;

  /// Reduces `in` over all ranks and leaves part r of the result in rank r's `out`. The parts are
  /// equal, or as long as `counts` says.
  void reduce_scatter(ConstBuffer in, Buffer out, Op op = Op::sum, Counts counts = {}) const;
  Work reduce_scatter_async(LastingBuffer in, Buffer out, Op op = Op::sum,
                            Counts counts = {}) const;

  /// Sends part r of `in` to rank r, and fills `out` with the parts received, in rank order. The
  /// parts are equal, or as long as `in_counts` and `out_counts` say.
  void all_to_all(ConstBuffer in, Buffer out, Counts in_counts = {}, Counts out_counts = {}) const;
  Work all_to_all_async(LastingBuffer in, Buffer out, Counts in_counts = {},
                        Counts out_counts = {}) const;

  /// Fills the root's `out` with every rank's `in`. The other ranks' `out` is ignored. All ranks
  /// pass the same `counts`, here and below.
  void gather(ConstBuffer in, Buffer out, int root = 0, Counts counts = {}) const;
  Work gather_async(LastingBuffer in, Buffer out, int root = 0, Counts counts = {}) const;

  /// Fills rank r's `out` with part r of the root's `in`. The other ranks' `in` is ignored.
  void scatter(ConstBuffer in, Buffer out, int root = 0, Counts counts = {}) const;
  Work scatter_async(LastingBuffer in, Buffer out, int root = 0, Counts counts = {}) const;

  /// Sends `data` to `dst`. Up to 4 KiB is buffered while there is room; more waits for its
  /// receive. Messages from one sender with one tag arrive in order, and never queue behind
  /// collectives.
  void send(ConstBuffer data, int dst, int tag = 0) const;
  Work send_async(LastingBuffer data, int dst, int tag = 0) const;

  /// Receives a message of exactly the type and length of `data`, and returns its sender.
  int recv(Buffer data, int src = any_source, int tag = 0) const;  // NOLINT(*-use-nodiscard)
  Future<int> recv_async(Buffer data, int src = any_source, int tag = 0) const;

  /// Sends `in` and receives `out` at once, so no order of the ranks can deadlock. The two may
  /// overlap. Returns the sender.
  // NOLINTNEXTLINE(*-use-nodiscard)
  int sendrecv(ConstBuffer in, int dst, Buffer out, int src, int tag = 0) const;

  /// A message that needs no array of the right size. Both sides name the same type.
  template <Object T>
  void send_object(const T& value, int dst, int tag = 0) const {
    std::string bytes;
    detail::encode(value, bytes);
    send_bytes(std::move(bytes), dst, tag, detail::type_tag<T>());
  }
  /// From no_rank, it returns `T{}`.
  template <Object T>
  [[nodiscard]] T recv_object(int src = any_source, int tag = 0) const {
    const std::string bytes = recv_bytes(src, tag, detail::type_tag<T>());
    return src == no_rank ? T{} : detail::decode<T>(bytes);
  }

  /// Returns the root's `value` on every rank.
  template <Object T>
  [[nodiscard]] T broadcast_object(const T& value, int root = 0) const {
    std::string bytes;
    if (rank() == root) detail::encode(value, bytes);
    broadcast_bytes(bytes, root, detail::type_tag<T>());
    return detail::decode<T>(bytes);
  }

  /// Returns every rank's `value`, in rank order.
  template <Object T>
  [[nodiscard]] std::vector<T> all_gather_object(const T& value) const {
    return gather_values(value, std::nullopt);
  }

  /// The same on the root. The other ranks get an empty vector.
  template <Object T>
  [[nodiscard]] std::vector<T> gather_object(const T& value, int root = 0) const {
    return gather_values(value, root);
  }

  /// Collective. Returns a new group of the ranks that passed the same `color`, ordered by `key`
  /// and then by their rank here. The second form lets a rank pass std::nullopt and stay out.
  [[nodiscard]] Group split(std::int64_t color, std::int64_t key = 0) const;
  [[nodiscard]] std::optional<Group> split(std::optional<std::int64_t> color,
                                           std::int64_t key = 0) const;

  /// Collective. Returns `count` elements of this rank's own, which peers reduce where they lie.
  template <Element T>
  [[nodiscard]] SharedArray<T> empty(std::size_t count) const {
    return {allocate(count, dtype_of<T>()), count};
  }

  /// Collective. Returns a copy of the root's `data` that is stored once for all ranks. The other
  /// ranks' `data` only gives the type.
  template <ElementRange R, class T = std::ranges::range_value_t<R>>
  [[nodiscard]] SharedArray<const T> share(const R& data, int root = 0) const {
    return share_async(data, root).wait();
  }
  template <ElementRange R, class T = std::ranges::range_value_t<R>>
    requires std::ranges::borrowed_range<R>
  Future<SharedArray<const T>> share_async(R&& data, int root = 0) const {
    auto result = std::make_shared<SharedArray<const T>>();
    return {result, share_elements(data, root, [result](const auto& elements, std::size_t count) {
              *result = SharedArray<const T>(elements, count);
            })};
  }

 private:
  friend struct comm::GroupAccess;
  using Deliver = std::function<void(const std::shared_ptr<void>&, std::size_t)>;

  explicit Group(std::shared_ptr<comm::Communicator> communicator) noexcept;
  void broadcast_bytes(std::string& bytes, int root, std::uint64_t type) const;
  [[nodiscard]] std::vector<std::string> gather_bytes(const std::string& bytes,
                                                      std::optional<int> root,
                                                      std::uint64_t type) const;
  template <Object T>
  [[nodiscard]] std::vector<T> gather_values(const T& value, std::optional<int> root) const {
    std::string bytes;
    detail::encode(value, bytes);
    std::vector<T> values;
    for (const std::string& each : gather_bytes(bytes, root, detail::type_tag<T>())) {
      values.push_back(detail::decode<T>(each));
    }
    return values;
  }
  void send_bytes(std::string bytes, int dst, int tag, std::uint64_t type) const;
  [[nodiscard]] std::string recv_bytes(int src, int tag, std::uint64_t type) const;
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t count, DType dtype) const;
  Work share_elements(ConstBuffer data, int root, Deliver deliver) const;

  std::shared_ptr<comm::Communicator> communicator_;
};

}  // namespace shoal
