#include "comm/objects.h"

#include <functional>
#include <numeric>

#include "comm/movement.h"
#include "comm/region.h"

namespace shoal::comm {

void broadcast_bytes(Communicator& group, std::string& bytes, int root, std::uint64_t type) {
  check_rank("broadcast_object", "root", root, group.size());
  group.run({.operation = Operation::broadcast_object, .root = root, .count = type},
            [&](Channel& channel) {
              std::size_t length = bytes.size();
              broadcast(channel, View::bytes_of(length), root);
              bytes.resize(length);
              broadcast(channel, View::bytes_of(bytes), root);
            });
}

std::vector<std::string> all_gather_bytes(Communicator& group, std::string_view bytes,
                                          std::uint64_t type) {
  std::vector<std::string> all(index(group.size()));
  group.run({.operation = Operation::all_gather_object, .count = type}, [&](Channel& channel) {
    const std::vector<std::size_t> lengths = all_gather_value(channel, bytes.size());
    std::vector<View> parts;
    for (std::size_t peer = 0; peer < all.size(); ++peer) {
      all[peer].resize(lengths[peer]);
      parts.push_back(View::bytes_of(all[peer]));
    }
    gather(channel, View::bytes_of(bytes), View::joined(parts), Blocks(lengths, 1), std::nullopt);
  });
  return all;
}

std::shared_ptr<void> empty_array(Communicator& group, DType dtype,
                                  std::span<const std::uint64_t> shape) {
  const Signature signature = empty_signature(dtype, shape);
  std::shared_ptr<void> elements;
  group.run(signature, [&](Channel& channel) {
    elements = allocate(channel, signature.count * kernels::size_of(dtype));
  });
  return elements;
}

std::size_t ArrayInfo::count() const {
  return std::accumulate(shape().begin(), shape().end(), std::size_t{1}, std::multiplies<>());
}

NewArray share_array(Channel& channel, const View& source, ArrayInfo info, int root) {
  broadcast(channel, View::bytes_of(info), root);
  return {info, share(channel, source, info.count() * kernels::size_of(info.dtype), root)};
}

NewArray scatter_array(Channel& channel, const View& source, ArrayInfo info, int root) {
  broadcast(channel, View::bytes_of(info), root);
  info.extents[0] /= index(channel.size());
  const std::shared_ptr<void> elements(::operator new(info.count() * kernels::size_of(info.dtype)),
                                       [](void* memory) { ::operator delete(memory); });
  scatter(channel, source, View(elements.get(), info.count(), info.dtype), root);
  return {info, elements};
}

}  // namespace shoal::comm
