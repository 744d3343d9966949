#include "pool/worker/greeting.h"

#include "os/memory.h"
#include "os/shared_memory.h"

namespace shoal::pool {

void open_attachments(const MessageReader& reader, const Segment& segment, BlobStore& inputs,
                      std::vector<MappedBlob>& buffers) {
  reader.open(buffers, [&](Blob blob) { return inputs.open(blob); });
  if (!segment.settings().is_remote()) return;
  for (const MappedBlob& buffer : buffers) {
    if (const auto copy = os::SharedMemory::containing(buffer.memory.get())) {
      os::forbid_writes(copy->data(), copy->size());
    }
  }
}

void Greeting::read(std::size_t position, os::FunctionRef<void(const Message&)> use) const {
  const ArenaRef place = segment->header().greeting;
  const MappedBlob stored = inputs->open({place.offset, place.size});
  std::string_view wire = text_of(stored);
  MessageReader reader(wire);
  for (; position > 0; --position) reader = MessageReader(wire);
  std::vector<MappedBlob> buffers;
  open_attachments(reader, *segment, *inputs, buffers);
  use(reader.message(buffers));
}

}  // namespace shoal::pool
