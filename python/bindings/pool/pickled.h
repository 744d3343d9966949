#pragma once

#include <memory>
#include <span>

#include "bindings/module.h"
#include "bindings/pool/format.h"
#include "pool/shared/message.h"

// Messages that are one pickle, and the large buffers of any message.
namespace shoal::python {

/// A buffer that is in the parent's store already. It may stand among a pickle's out-of-band ones.
struct StoredBuffer {
  std::shared_ptr<const pool::SharedBlob> blob;
};

/// Of a contiguous memoryview.
std::span<const std::byte> bytes_in(nb::handle view);

/// Attaches a shared array by reference. Returns false for any other memory.
bool attach_if_shared(std::span<const std::byte> bytes, pool::MessageWriter& writer, Sender sender);

/// Writes `value` as the writer's current message. `dumps` returns a pickle and its out-of-band
/// buffers.
void pickle(nb::handle value, nb::handle dumps, pool::MessageWriter& writer, Sender sender);

nb::object unpickle(const pool::Message& message);

}  // namespace shoal::python
