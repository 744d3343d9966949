#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace shoal {

/// A contiguous range in shared memory, from Group::empty or Group::share. Copies refer to the same
/// elements, which live as long as any copy does, even past their group.
template <class T>
class SharedArray {
 public:
  SharedArray() = default;

  [[nodiscard]] T* data() const noexcept { return elements_.get(); }
  [[nodiscard]] std::size_t size() const noexcept { return elements_ ? size_ : 0; }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  [[nodiscard]] T* begin() const noexcept { return data(); }
  [[nodiscard]] T* end() const noexcept { return data() + size(); }
  T& operator[](std::size_t index) const noexcept { return data()[index]; }

 private:
  friend class Group;
  SharedArray(const std::shared_ptr<void>& elements, std::size_t size)
      : elements_(std::static_pointer_cast<T>(elements)), size_(size) {}

  std::shared_ptr<T> elements_;
  std::size_t size_ = 0;
};

}  // namespace shoal
