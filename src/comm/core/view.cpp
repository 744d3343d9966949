#include "comm/core/view.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <limits>

namespace shoal::comm {

/// One array: runs of adjacent bytes, laid out along `axes`, of which the first varies fastest.
struct View::Part {
  struct Axis {
    std::size_t size;
    std::ptrdiff_t stride;
  };

  std::byte* data;
  std::size_t start;  ///< Its logical offset in the view.
  std::size_t bytes;
  std::size_t run;
  std::vector<Axis> axes;
  std::size_t skipped = 0;  ///< The bytes at the array's front that a slice leaves out.
};

namespace {

using Part = View::Part;
using Axis = Part::Axis;

struct Cursor {
  std::byte* at;
  std::ptrdiff_t stride;
};

template <std::size_t Run>
void copy_fixed_runs(Cursor to, Cursor from, std::size_t runs) {
  for (std::ptrdiff_t index = 0; index < static_cast<std::ptrdiff_t>(runs); ++index) {
    std::memcpy(to.at + (index * to.stride), from.at + (index * from.stride), Run);
  }
}

void copy_runs(Cursor to, Cursor from, std::size_t runs, std::size_t run) {
  switch (run) {
    case 1:
      return copy_fixed_runs<1>(to, from, runs);
    case 2:
      return copy_fixed_runs<2>(to, from, runs);
    case 4:
      return copy_fixed_runs<4>(to, from, runs);
    case 8:
      return copy_fixed_runs<8>(to, from, runs);
    case 16:
      return copy_fixed_runs<16>(to, from, runs);
    default:
      for (std::ptrdiff_t index = 0; index < static_cast<std::ptrdiff_t>(runs); ++index) {
        kernels::copy(to.at + (index * to.stride), from.at + (index * from.stride), run);
      }
  }
}

std::byte* address_of_run(const Part& part, std::size_t index) {
  std::byte* address = part.data;
  for (const Axis& axis : part.axes) {
    address += static_cast<std::ptrdiff_t>(index % axis.size) * axis.stride;
    index /= axis.size;
  }
  return address;
}

// Copies up to `bytes` at `offset` in `part`: the rest of a run, or whole runs along the first
// axis. Returns how many it copied.
std::size_t copy_some(const Part& part, std::size_t offset, std::size_t bytes, std::byte* packed,
                      View::Direction direction) {
  const std::size_t index = offset / part.run;
  const std::size_t within = offset % part.run;
  const std::size_t run = std::min(part.run - within, bytes);
  std::size_t runs = 1;
  Cursor spread{address_of_run(part, index) + within, 0};
  if (run == part.run && !part.axes.empty()) {
    const Axis& first = part.axes.front();
    runs = std::min(bytes / run, first.size - (index % first.size));
    spread.stride = first.stride;
  }
  const Cursor dense{packed, static_cast<std::ptrdiff_t>(run)};
  const bool inward = direction == View::Direction::in;
  copy_runs(inward ? spread : dense, inward ? dense : spread, runs, run);
  return runs * run;
}

struct Span {
  std::uintptr_t low = std::numeric_limits<std::uintptr_t>::max();
  std::uintptr_t high = 0;
};

Span span_of(std::span<const Part> parts) {
  Span all;
  for (const Part& part : parts) {
    auto low = reinterpret_cast<std::uintptr_t>(part.data);
    auto high = low + part.run;
    for (const Axis& axis : part.axes) {
      (axis.stride < 0 ? low : high) += (axis.size - 1) * static_cast<std::uintptr_t>(axis.stride);
    }
    all = {std::min(all.low, low), std::max(all.high, high)};
  }
  return all;
}

// Each axis must step over all that the finer ones cover. Any slicing or transposition of a dense
// array passes.
bool overlaps_itself(const Part& part) {
  std::vector<Axis> axes = part.axes;
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.stride); });
  std::size_t covered = part.run;
  for (const Axis& axis : axes) {
    const auto stride = static_cast<std::size_t>(std::abs(axis.stride));
    if (stride < covered) return true;
    covered += stride * (axis.size - 1);
  }
  return false;
}

}  // namespace

View View::strided(const void* data, DType dtype, std::span<const std::int64_t> shape,
                   std::span<const std::int64_t> strides) {
  View view(data, 1, dtype);
  Part part{.data = view.data_, .start = 0, .bytes = 0, .run = view.bytes(), .axes = {}};
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    const Axis axis{static_cast<std::size_t>(shape[dim]), strides[dim]};
    view.count_ *= axis.size;
    if (axis.size == 1) continue;
    if (part.axes.empty() && axis.stride == static_cast<std::ptrdiff_t>(part.run)) {
      part.run *= axis.size;
    } else {
      part.axes.push_back(axis);
    }
  }
  part.bytes = view.bytes();
  if (part.bytes > 0 && !part.axes.empty()) {
    view.parts_ = std::make_shared<const std::vector<Part>>(1, part);
  }
  return view;
}

View View::joined(std::span<const View> views, DType dtype) {
  std::size_t bytes = 0;
  std::vector<Part> parts;
  for (const View& view : views) {
    for (Part& part : view.parts()) {
      part.start = bytes;
      bytes += part.bytes;
      parts.push_back(std::move(part));
    }
  }
  View all(nullptr, bytes / kernels::size_of(dtype), dtype);
  if (!parts.empty()) all.parts_ = std::make_shared<const std::vector<Part>>(std::move(parts));
  return all;
}

View View::slice(std::size_t offset, std::size_t bytes) const {
  const std::size_t count = bytes / kernels::size_of(dtype_);
  if (contiguous()) return {data_ + offset, count, dtype_};
  View view(nullptr, count, dtype_);
  if (bytes == 0) return view;
  std::vector<Part> parts;
  auto whole = std::ranges::upper_bound(*parts_, offset, {}, &Part::start) - 1;
  for (std::size_t done = 0; done < bytes; ++whole) {
    Part& part = parts.emplace_back(*whole);
    const std::size_t skipped = offset + done - part.start;
    part.skipped += skipped;
    part.bytes = std::min(part.bytes - skipped, bytes - done);
    part.start = done;
    done += part.bytes;
  }
  view.parts_ = std::make_shared<const std::vector<Part>>(std::move(parts));
  return view;
}

std::vector<Part> View::parts() const {
  if (parts_) return *parts_;
  if (count_ == 0) return {};
  return {Part{.data = data_, .start = 0, .bytes = bytes(), .run = bytes(), .axes = {}}};
}

void View::walk(std::size_t offset, std::size_t bytes, std::byte* packed,
                Direction direction) const {
  auto part = std::ranges::upper_bound(*parts_, offset, {}, &Part::start) - 1;
  for (std::size_t done = 0; done < bytes;) {
    if (offset + done == part->start + part->bytes) ++part;
    done += copy_some(*part, offset + done - part->start + part->skipped,
                      std::min(bytes - done, part->start + part->bytes - offset - done),
                      packed + done, direction);
  }
}

void View::deliver(std::size_t offset, std::size_t bytes, const View& from,
                   std::size_t from_offset) const {
  if (from.contiguous()) {
    const std::byte* source = from.data_ + from_offset;
    if (!contiguous() || source != data_ + offset) deliver(offset, bytes, source);
    return;
  }
  std::array<std::byte, 4096> packed;
  for (std::size_t done = 0; done < bytes; done += packed.size()) {
    const std::size_t length = std::min(packed.size(), bytes - done);
    from.read(from_offset + done, length, packed.data());
    write(offset + done, length, packed.data());
  }
}

bool View::may_overlap(const View& other) const {
  const auto span = [](const View& view) {
    const auto low = reinterpret_cast<std::uintptr_t>(view.data_);
    return view.parts_ ? span_of(*view.parts_) : Span{low, low + view.bytes()};
  };
  const Span mine = span(*this);
  const Span theirs = span(other);
  return std::max(mine.low, theirs.low) < std::min(mine.high, theirs.high);
}

bool View::may_overlap_itself() const {
  return parts_ && std::ranges::any_of(*parts_, overlaps_itself);
}

}  // namespace shoal::comm
