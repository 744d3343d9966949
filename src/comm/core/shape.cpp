// A code lists the extents in digits of four bits, the lowest first. A digit holds three bits of
// an extent, and its top bit marks the extent's last. A shape that needs more than 15 digits is
// hashed instead, and has the code's top bit set. For records, the next bit is set, and a hash of
// their type and one of the shape follow.
#include "comm/core/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "os/text.h"

namespace shoal::comm {
namespace {

constexpr std::uint64_t is_hashed = std::uint64_t{1} << 63U;
constexpr std::uint64_t is_last_digit = 8;
constexpr unsigned digit_bits = 4;
constexpr unsigned most_digits = 15;

std::vector<std::uint64_t> decode(std::uint64_t code) {
  std::vector<std::uint64_t> extents;
  std::uint64_t extent = 0;
  for (unsigned shift = 0; code != 0; code >>= digit_bits) {
    extent |= (code % is_last_digit) << shift;
    shift += digit_bits - 1;
    if ((code & is_last_digit) == 0) continue;
    extents.push_back(extent);
    extent = shift = 0;
  }
  return extents;
}

}  // namespace

std::uint64_t Shape::encode(std::span<const std::int64_t> extents) {
  std::uint64_t code = 0;
  unsigned digits = 0;
  for (const std::int64_t extent : extents) {
    auto rest = static_cast<std::uint64_t>(extent);
    do {
      if (digits == most_digits) {
        return is_hashed | os::stable_hash({reinterpret_cast<const char*>(extents.data()),
                                            extents.size_bytes()});
      }
      const std::uint64_t digit = rest % is_last_digit;
      rest /= is_last_digit;
      code |= (rest == 0 ? digit | is_last_digit : digit) << (digit_bits * digits++);
    } while (rest != 0);
  }
  return code;
}

Shape Shape::of_records(std::uint32_t type) const {
  constexpr std::uint64_t is_of_records = std::uint64_t{1} << 62U;
  constexpr std::uint64_t prime = (std::uint64_t{1} << record_shape_bits) - 35;
  const std::uint64_t shape = code_ == 0 ? 0 : 1 + (code_ % prime);
  return from_code(is_of_records | (std::uint64_t{type} << record_shape_bits) | shape);
}

std::string describe_array(DType dtype, std::uint64_t count, Shape shape) {
  const std::string_view name = kernels::name_of(dtype);
  if (shape.type() != 0) {
    return fmt::format("{} bytes of records (dtype and shape {:x})", count, shape.code());
  }
  if (shape.is_flat()) return fmt::format("{}[{}]", name, count);
  if ((shape.code() & is_hashed) != 0) return fmt::format("{}[{} in several axes]", name, count);
  return fmt::format("{}[{}]", name, fmt::join(decode(shape.code()), ", "));
}

}  // namespace shoal::comm
