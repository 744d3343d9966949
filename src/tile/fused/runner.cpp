#include "tile/fused/runner.h"

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <memory>

namespace shoal::tile {
namespace {

constexpr std::size_t slot_alignment = 64;
// Some of NumPy's loops take neighbours for overlapping, and then round differently. The gap also
// keeps slots from falling on the same sets of the cache.
constexpr std::size_t slot_gap = 5 * slot_alignment;

constexpr std::intptr_t still_cached = std::intptr_t{128} << 10U;

// In a stencil, one slice runs ahead of the others, and brings their memory into the cache.
bool is_worth_prefetching(const Place& place, std::span<const Place> all) {
  const auto runs_ahead = [&](const Place& other) {
    const auto lead =
        reinterpret_cast<std::intptr_t>(other.data) - reinterpret_cast<std::intptr_t>(place.data);
    return !other.slot && other.strides == place.strides && lead > 0 && lead < still_cached;
  };
  return place.stride != 0 && std::abs(place.stride) <= 16 && std::ranges::none_of(all, runs_ahead);
}

}  // namespace

int take_exceptions() {
  const int raised = std::fetestexcept(FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID);
  if (raised != 0) std::feclearexcept(raised);
  return raised;
}

Runner::Runner(const Program& program, const Grid& grid, const Placement& placement)
    : program_(program),
      grid_(grid),
      places_(placement.places),
      tiles_(places_.size()),
      raised_(program.steps.size()) {
  const std::size_t widest = std::ranges::max(program.values, {}, &Value::item_bytes).item_bytes;
  const std::size_t used = static_cast<std::size_t>(grid.box(0).count) * widest;
  const std::size_t slot_bytes = used - (used % slot_alignment) + slot_alignment + slot_gap;
  scratch_.resize((placement.slots * slot_bytes) + slot_alignment);
  char* first =
      scratch_.data() + (-reinterpret_cast<std::uintptr_t>(scratch_.data()) % slot_alignment);

  for (std::size_t value = 0; value < places_.size(); ++value) {
    const Place& place = places_[value];
    if (!place.slot) {
      in_place_.push_back(value);
      if (is_worth_prefetching(place, places_)) streamed_.push_back(value);
      continue;
    }
    tiles_[value] = first + (*place.slot * slot_bytes);
    if (program.values[value].source) gathered_.push_back({value});
    if (program.values[value].target) scattered_.push_back(value);
  }
  ahead_.resize(streamed_.size());
  for (const Step& step : program.steps) {
    Call& call = calls_.emplace_back(Call{step.loop, 0, {}, {}});
    for (const auto* operands : {&step.inputs, &step.outputs}) {
      for (const std::size_t value : *operands) {
        call.strides.at(call.count) = places_[value].stride;
        call.values.at(call.count++) = value;
      }
    }
  }
}

char* Runner::in_array(std::size_t value, const Box& box) const {
  return places_[value].data + grid_.offset(box, places_[value].strides);
}

void Runner::gather(const Box& box) {
  for (Gathered& each : gathered_) {
    const char* from = in_array(each.value, box);
    if (from == each.last && box.extents == each.last_extents) continue;
    const std::size_t item_bytes = program_.values[each.value].item_bytes;
    copy_box(grid_.rank(), box.extents, item_bytes, tiles_[each.value],
             dense_strides(grid_.rank(), box.extents, item_bytes), from,
             places_[each.value].strides);
    each.last = from;
    each.last_extents = box.extents;
  }
}

void Runner::scatter(const Box& box) {
  for (const std::size_t value : scattered_) {
    const std::size_t item_bytes = program_.values[value].item_bytes;
    copy_box(grid_.rank(), box.extents, item_bytes, in_array(value, box), places_[value].strides,
             tiles_[value], dense_strides(grid_.rank(), box.extents, item_bytes));
  }
}

// Most steps touch no memory beyond the cache, so that would idle while they run. Each of them
// therefore asks for its share of the next tile.
char* Runner::run(const Box& box, const Box& next) {
  for (const std::size_t value : in_place_) tiles_[value] = in_array(value, box);
  gather(box);
  for (std::size_t i = 0; i < streamed_.size(); ++i) ahead_[i] = in_array(streamed_[i], next);
  const auto steps = static_cast<std::int64_t>(calls_.size());
  const std::int64_t share = steps > 1 ? next.count / steps : 0;
  const std::intptr_t count = box.count;
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    for (std::size_t i = 0; i < streamed_.size(); ++i) {
      const std::int64_t bytes = share * places_[streamed_[i]].stride;
      const char* low = ahead_[i] + std::min<std::int64_t>(bytes, 0);
      for (std::int64_t at = 0; at < std::abs(bytes); at += 64) __builtin_prefetch(low + at, 0, 2);
      ahead_[i] += bytes;
    }
    const Call& call = calls_[step];
    std::array<char*, most_operands> operands{};
    for (std::size_t i = 0; i < call.count; ++i) operands[i] = tiles_[call.values[i]];
    call.loop.function(operands.data(), &count, call.strides.data(), call.loop.data);
    raised_[step] |= take_exceptions();
  }
  scatter(box);
  return program_.reduction ? tiles_[program_.reduction->value] : nullptr;
}

}  // namespace shoal::tile
