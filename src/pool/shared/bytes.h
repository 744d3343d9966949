#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

namespace shoal::pool {

/// Bytes that grow at their end. Appending a few to a std::string takes several times as long,
/// which shows when an item is one integer.
class Bytes {
 public:
  Bytes() = default;
  Bytes(Bytes&& other) noexcept { *this = std::move(other); }
  Bytes& operator=(Bytes&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, 0);
    return *this;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] char* data() const { return data_.get(); }
  [[nodiscard]] std::string_view from(std::size_t start) const {
    return {data() + start, size_ - start};
  }

  /// Returns where the new bytes begin. Each item and result passes through this.
  [[gnu::always_inline]] char* extend(std::size_t count) {
    if (size_ + count > capacity_) [[unlikely]] {
      reallocate(std::max(size_ + count + spare, 2 * capacity_));
    }
    return data() + std::exchange(size_, size_ + count);
  }

  [[gnu::always_inline]] void append(std::string_view text) {
    text.copy(extend(text.size()), text.size());
  }

  template <class... Values>
  void put(const Values&... values) {
    char* place = extend((sizeof(Values) + ...));
    ((std::memcpy(place, &values, sizeof(Values)), place += sizeof(Values)), ...);
  }

  void truncate(std::size_t size) { size_ = size; }
  void shrink() { reallocate(size_ + spare); }

 private:
  static constexpr std::size_t spare = 256;

  // NOLINTBEGIN(modernize-avoid-c-arrays): a vector would zero them.
  [[gnu::noinline]] void reallocate(std::size_t capacity) {
    auto data = std::make_unique_for_overwrite<char[]>(capacity);
    from(0).copy(data.get(), size_);
    data_ = std::move(data);
    capacity_ = capacity;
  }

  std::unique_ptr<char[]> data_;
  // NOLINTEND(modernize-avoid-c-arrays)
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// These take something off the front of `bytes`, which must hold it.
inline std::string_view take(std::string_view& bytes, std::size_t count) {
  const std::string_view front(bytes.begin(), bytes.begin() + count);
  bytes.remove_prefix(count);
  return front;
}

template <class T>
T take(std::string_view& bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

}  // namespace shoal::pool
