#include "pool/parent/results.h"

namespace shoal::pool {

void Results::attach(std::span<const MappedBlob> buffers) {
  buffers_.insert(buffers_.end(), buffers.begin(), buffers.end());
}

void Results::push_text(std::uint64_t index, Outcome outcome, std::string_view text) {
  MessageWriter writer(nullptr);
  writer.body().append(text.substr(0, large_bytes - 1));
  writer.finish_message();
  push(index, outcome, writer.wire(0, 1));
}

void Results::clear() {
  bytes_.truncate(0);
  buffers_.clear();
  read_ = buffers_read_ = 0;
}

void Results::push_all(const Results& other) {
  bytes_.append(other.bytes_.from(0));
  attach(other.buffers_);
}

}  // namespace shoal::pool
