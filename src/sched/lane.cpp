#include "sched/lane.h"

#include <algorithm>
#include <limits>

namespace shoal::sched {
namespace {

constexpr std::size_t spans_of_all_lanes = std::size_t{1} << 17U;

void append(std::vector<Span>& spans, const Span& span, double resolution) {
  if (spans.empty() || span.end - spans.back().start > resolution) return spans.push_back(span);
  Span& last = spans.back();
  last.end = span.end;
  last.busy += span.busy;
  last.overhead += span.overhead;
  last.items += span.items;
  last.chunks += span.chunks;
}

}  // namespace

std::vector<Span> coarsen(std::span<const Span> spans, double resolution) {
  std::vector<Span> joined;
  for (const Span& span : spans) append(joined, span, resolution);
  return joined;
}

Lane::Lane(std::size_t workers)
    : capacity_(std::clamp<std::size_t>(spans_of_all_lanes / workers, 32, 2048)) {}

// Any two neighbours that are left outlast the resolution, so about half of the capacity is free.
void Lane::add(const Span& span) {
  append(spans_, span, resolution_);
  if (spans_.size() < capacity_) return;
  resolution_ = (span.end - spans_.front().start) / static_cast<double>(detail());
  spans_ = coarsen(spans_, resolution_);
}

Span Lane::whole() const {
  return spans_.empty() ? Span{} : coarsen(spans_, std::numeric_limits<double>::infinity()).front();
}

}  // namespace shoal::sched
