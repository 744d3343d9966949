#pragma once

#include <shoal/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "comm/core/traffic.h"
#include "kernels/copy.h"
#include "kernels/dtype.h"

namespace shoal::comm {

/// A caller's elements in their logical order, wherever they lie. It owns none of them.
///
/// Algorithms move pieces with read() and write(), so a strided array or a list of arrays needs no
/// packed copy.
class View {
 public:
  View() = default;
  View(const void* data, std::size_t count, DType dtype)
      : data_(static_cast<std::byte*>(const_cast<void*>(data))), count_(count), dtype_(dtype) {}
  View(ConstBuffer buffer) : View(buffer.data, buffer.count, buffer.dtype) {}
  View(Buffer buffer) : View(buffer.data, buffer.count, buffer.dtype) {}

  /// The bytes of a trivially copyable value, or of a contiguous range of them.
  template <class T>
  static View bytes_of(const T& value) {
    if constexpr (std::ranges::contiguous_range<T>) {
      return {std::data(value), std::span(value).size_bytes(), DType::uint8};
    } else {
      return {&value, sizeof(T), DType::uint8};
    }
  }

  /// An array in row-major logical order. `strides` are in bytes and may be negative.
  static View strided(const void* data, DType dtype, std::span<const std::int64_t> shape,
                      std::span<const std::int64_t> strides);

  /// The bytes of several views, one after another, as elements of `dtype`.
  static View joined(std::span<const View> views, DType dtype = DType::uint8);

  /// The elements in `bytes` from logical byte `offset` on.
  [[nodiscard]] View slice(std::size_t offset, std::size_t bytes) const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t bytes() const { return count_ * kernels::size_of(dtype_); }
  [[nodiscard]] bool contiguous() const { return !parts_; }

  /// The first byte of a contiguous view.
  [[nodiscard]] std::byte* data() const { return data_; }

  /// Copies `bytes` out of the view, from logical byte `offset` on.
  void read(std::size_t offset, std::size_t bytes, std::byte* to) const {
    count_write(to, bytes);
    if (contiguous()) {
      kernels::copy(to, data_ + offset, bytes);
    } else {
      walk(offset, bytes, to, Direction::out);
    }
  }

  /// Copies `bytes` into the view, from logical byte `offset` on.
  void write(std::size_t offset, std::size_t bytes, const std::byte* from) const {
    count_read(from, bytes);
    if (contiguous()) {
      kernels::copy(data_ + offset, from, bytes);
    } else {
      walk(offset, bytes, const_cast<std::byte*>(from), Direction::in);
    }
  }

  /// Like read(), for staging that several ranks will read.
  void read_uncached(std::size_t offset, std::size_t bytes, std::byte* to) const {
    count_write(to, bytes);
    if (contiguous()) return kernels::copy_uncached(to, data_ + offset, bytes);
    read(offset, bytes, to);
  }

  /// Like write(), for an output that the call has not read. A huge one bypasses the caches.
  void deliver(std::size_t offset, std::size_t bytes, const std::byte* from) const {
    count_read(from, bytes);
    if (huge()) return kernels::copy_uncached(data_ + offset, from, bytes);
    write(offset, bytes, from);
  }

  /// Like deliver(), from another view. The two stretches are the same memory or do not overlap.
  void deliver(std::size_t offset, std::size_t bytes, const View& from,
               std::size_t from_offset) const;

  /// Like deliver(), from staging that no other rank reads. May destroy it.
  void take(std::size_t offset, std::size_t bytes, std::byte* from) const {
    count_read(from, bytes);
    if (!contiguous()) return write(offset, bytes, from);
    (huge() ? kernels::take_uncached : kernels::take)(data_ + offset, from, bytes);
  }

  /// Whether the address ranges that the two views span intersect.
  [[nodiscard]] bool may_overlap(const View& other) const;

  /// Whether two elements of one array may share memory, as in a broadcast view.
  [[nodiscard]] bool may_overlap_itself() const;

  enum class Direction : std::uint8_t { in, out };
  struct Part;

 private:
  [[nodiscard]] bool huge() const { return contiguous() && bytes() >= (std::size_t{16} << 20U); }
  [[nodiscard]] std::vector<Part> parts() const;
  void walk(std::size_t offset, std::size_t bytes, std::byte* packed, Direction direction) const;

  std::byte* data_ = nullptr;
  std::size_t count_ = 0;
  DType dtype_ = DType::uint8;
  std::shared_ptr<const std::vector<Part>> parts_;
};

}  // namespace shoal::comm
