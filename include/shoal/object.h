#pragma once

#include <shoal/error.h>
#include <shoal/types.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace shoal {

namespace detail {

template <class T>
inline constexpr bool is_sequence = false;
template <>
inline constexpr bool is_sequence<std::string> = true;
template <class T>
inline constexpr bool is_sequence<std::vector<T>> = !std::is_same_v<T, bool>;

template <class T>
constexpr bool is_object() {
  if constexpr (is_sequence<T>) {
    return is_object<typename T::value_type>();
  } else {
    return std::is_trivially_copyable_v<T> && std::is_default_constructible_v<T> &&
           !std::is_pointer_v<T> && !std::is_array_v<T> && !std::ranges::view<T>;
  }
}

}  // namespace detail

/// A value that can travel between processes: a trivially copyable type, a std::string, or a
/// std::vector of Objects. A pointer inside a struct would mean nothing there, but cannot be
/// refused.
template <class T>
concept Object = detail::is_object<T>();

namespace detail {

/// Tells types apart by their structure, in the same way under every compiler.
template <Object T>
constexpr std::uint64_t type_tag() {
  if constexpr (is_sequence<T>) {
    return type_tag<typename T::value_type>() + (std::uint64_t{1} << 56U);
  } else if constexpr (Element<T>) {
    return (static_cast<std::uint64_t>(dtype_of<T>()) + 1) << 48U;
  } else {
    return sizeof(T);
  }
}

template <Object T>
void encode(const T& value, std::string& bytes) {
  if constexpr (!is_sequence<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else {
    using Item = std::ranges::range_value_t<T>;
    encode(std::uint64_t{value.size()}, bytes);
    if constexpr (is_sequence<Item>) {
      for (const Item& item : value) encode(item, bytes);
    } else if (!value.empty()) {
      bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(Item));
    }
  }
}

inline void expect_same_type(bool same) {
  if (!same) throw MismatchError("an object was sent as one type and received as another");
}

template <Object T>
void decode_front(std::string_view& bytes, T& value) {
  if constexpr (!is_sequence<T>) {
    expect_same_type(bytes.size() >= sizeof(T));
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
    bytes.remove_prefix(sizeof(T));
  } else {
    std::uint64_t count = 0;
    decode_front(bytes, count);
    expect_same_type(count <= bytes.size());
    value.resize(count);
    for (auto& item : value) decode_front(bytes, item);
  }
}

template <Object T>
T decode(std::string_view bytes) {
  T value{};
  decode_front(bytes, value);
  expect_same_type(bytes.empty());
  return value;
}

}  // namespace detail
}  // namespace shoal
