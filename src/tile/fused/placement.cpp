#include "tile/fused/placement.h"

#include <algorithm>
#include <limits>

namespace shoal::tile {
namespace {

constexpr std::size_t to_the_end = std::numeric_limits<std::size_t>::max();

// The last step that reads or writes each value.
std::vector<std::size_t> last_steps(const Program& program) {
  std::vector<std::size_t> last(program.values.size());
  for (std::size_t step = 0; step < program.steps.size(); ++step) {
    for (const std::size_t value : program.steps[step].inputs) last[value] = step;
    for (const std::size_t value : program.steps[step].outputs) last[value] = step;
  }
  if (program.reduction) last[program.reduction->value] = to_the_end;
  return last;
}

// Calls `take` for each value that has no array when a step is about to make it, and `give_back`
// after its last use.
template <class Take, class GiveBack>
void follow_temporaries(const Program& program, Take take, GiveBack give_back) {
  std::vector<std::size_t> last = last_steps(program);
  const auto is_temporary = [&](std::size_t value) {
    return !program.values[value].source && !program.values[value].target;
  };
  for (std::size_t number = 0; number < program.steps.size(); ++number) {
    const Step& step = program.steps[number];
    for (const std::size_t value : step.outputs) {
      if (is_temporary(value)) take(value);
    }
    for (const auto* operands : {&step.inputs, &step.outputs}) {
      for (const std::size_t value : *operands) {
        if (!is_temporary(value) || last[value] != number) continue;
        give_back(value);
        last[value] = to_the_end;
      }
    }
  }
}

// The values that cannot be used in their arrays, whatever their strides or unless they are dense.
struct Limits {
  std::vector<bool> needs_slot;
  std::vector<bool> needs_density;
};

Limits limits_of(const Program& program) {
  const std::size_t count = program.values.size();
  const std::vector<std::size_t> last = last_steps(program);
  Limits limits{std::vector<bool>(count), std::vector<bool>(count)};
  for (std::size_t number = 0; number < program.steps.size(); ++number) {
    const Step& step = program.steps[number];
    for (const std::size_t value : step.inputs) {
      if (step.loop.ignores_strides) limits.needs_density[value] = true;
    }
    for (const std::size_t value : step.outputs) {
      // Some of NumPy's loops round differently if their output has gaps.
      limits.needs_density[value] = true;
      const std::optional<Array>& target = program.values[value].target;
      for (std::size_t other = 0; target && other < count; ++other) {
        const std::optional<Array>& source = program.values[other].source;
        const bool is_needed =
            last[other] > number || (last[other] == number && step.outputs.size() > 1);
        if (source && source->data == target->data && is_needed) limits.needs_slot[value] = true;
      }
    }
  }
  if (program.reduction) limits.needs_density[program.reduction->value] = true;
  return limits;
}

}  // namespace

Placement place_values(const Program& program, const Grid& grid) {
  const Limits limits = limits_of(program);
  Placement found;
  for (std::size_t number = 0; number < program.values.size(); ++number) {
    const Value& value = program.values[number];
    Place& place = found.places.emplace_back();
    place.stride = static_cast<std::int64_t>(value.item_bytes);
    const std::optional<Array>& array = value.source ? value.source : value.target;
    if (!array) continue;
    place.data = array->data;
    place.strides = grid.strides_of(*array);
    const std::optional<std::int64_t> even = grid.even_stride(place.strides);
    if (!even || limits.needs_slot[number] ||
        (limits.needs_density[number] && even != place.stride)) {
      place.slot = found.slots++;
    } else {
      place.stride = *even;
    }
  }
  std::vector<std::size_t> unused;
  follow_temporaries(
      program,
      [&](std::size_t value) {
        if (unused.empty()) unused.push_back(found.slots++);
        found.places[value].slot = unused.back();
        unused.pop_back();
      },
      [&](std::size_t value) { unused.push_back(found.places[value].slot.value_or(0)); });
  return found;
}

std::size_t live_bytes(const Program& program) {
  std::size_t now = 0;
  for (const Value& value : program.values) {
    const auto is_zero = [](std::int64_t stride) { return stride == 0; };
    const bool is_constant = value.source && std::ranges::all_of(value.source->strides, is_zero);
    if ((value.source || value.target) && !is_constant) now += value.item_bytes;
  }
  std::size_t most = std::max<std::size_t>(now, 1);
  follow_temporaries(
      program,
      [&](std::size_t value) { most = std::max(most, now += program.values[value].item_bytes); },
      [&](std::size_t value) { now -= program.values[value].item_bytes; });
  return most;
}

}  // namespace shoal::tile
