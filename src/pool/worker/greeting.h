#pragma once

#include <memory>
#include <vector>

#include "os/function_ref.h"
#include "pool/shared/message.h"
#include "pool/shared/segment.h"

namespace shoal::pool {

/// Appends the message's attachments to `buffers`. On another node, shared arrays are read-only.
void open_attachments(const MessageReader& reader, const Segment& segment, BlobStore& inputs,
                      std::vector<MappedBlob>& buffers);

/// The messages of Dispatcher::greet().
struct Greeting {
  void read(std::size_t position, os::FunctionRef<void(const Message&)> use) const;

  std::shared_ptr<Segment> segment;
  std::shared_ptr<BlobStore> inputs;
};

}  // namespace shoal::pool
