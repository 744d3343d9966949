#include "comm/objects.h"

#include <functional>
#include <numeric>

namespace shoal::comm {
namespace {

std::shared_ptr<void> allocate_private(std::size_t bytes) {
  return {::operator new(bytes), [](void* memory) { ::operator delete(memory); }};
}

}  // namespace

void broadcast_bytes(Communicator& group, std::string& bytes, int root, std::uint64_t type) {
  check_rank("broadcast_object", "root", root, group.size());
  group.run({.operation = Operation::broadcast_object, .root = root, .count = type},
            [&](Collectives& all) {
              std::size_t length = bytes.size();
              all.broadcast(View::bytes_of(length), root);
              bytes.resize(length);
              all.broadcast(View::bytes_of(bytes), root);
            });
}

std::vector<std::string> all_gather_bytes(Communicator& group, std::string_view bytes,
                                          std::uint64_t type) {
  std::vector<std::string> texts(index(group.size()));
  group.run({.operation = Operation::all_gather_object, .count = type}, [&](Collectives& all) {
    const std::vector<std::size_t> lengths = all.all_gather_value(bytes.size());
    std::vector<View> parts;
    for (std::size_t peer = 0; peer < texts.size(); ++peer) {
      texts[peer].resize(lengths[peer]);
      parts.push_back(View::bytes_of(texts[peer]));
    }
    all.gather(View::bytes_of(bytes), View::joined(parts), Blocks(lengths, 1), std::nullopt);
  });
  return texts;
}

std::shared_ptr<void> empty_array(Communicator& group, DType dtype,
                                  std::span<const std::uint64_t> shape, Users users) {
  const Signature signature = empty_signature(dtype, shape);
  std::shared_ptr<void> elements;
  group.run(signature, [&](Collectives& all) {
    elements = allocate(all, signature.count * kernels::size_of(dtype), users);
  });
  return elements;
}

std::size_t ArrayInfo::count() const {
  return std::accumulate(shape().begin(), shape().end(), std::size_t{1}, std::multiplies<>());
}

NewArray share_array(Collectives& all, const View& source, ArrayInfo info, int root) {
  all.broadcast(View::bytes_of(info), root);
  return {info, share(all, source, info.count() * kernels::size_of(info.dtype), root)};
}

NewArray scatter_array(Collectives& all, const View& source, ArrayInfo info, int root) {
  all.broadcast(View::bytes_of(info), root);
  info.extents[0] /= index(all.size());
  const auto elements = allocate_private(info.count() * kernels::size_of(info.dtype));
  all.scatter(source, View(elements.get(), info.count(), info.dtype), root);
  return {info, elements};
}

GatheredBytes gather_uneven(Collectives& all, const View& mine) {
  std::vector<std::size_t> lengths = all.all_gather_value(mine.bytes());
  const std::size_t total = std::reduce(lengths.begin(), lengths.end());
  const auto data = allocate_private(total);
  all.gather(mine, View(data.get(), total, DType::uint8), Blocks(lengths, 1), std::nullopt);
  return {data, std::move(lengths)};
}

}  // namespace shoal::comm
