#include "comm/objects.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace shoal::comm {
namespace {

std::shared_ptr<void> allocate_private(std::size_t bytes) {
  return {::operator new(bytes), [](void* memory) { ::operator delete(memory); }};
}

Message object_message(Message::Side side, std::string& bytes, int peer, int tag,
                       std::uint64_t type) {
  return {.side = side,
          .data = View::bytes_of(bytes),
          .peer = peer,
          .tag = tag,
          .shape = Shape::from_code(type),
          .object = &bytes};
}

NewArray learn_from_root(Collectives& all, const RootArray& source) {
  NewArray array{.info = source.info, .remark = source.remark};
  array.info.remark_bytes = static_cast<std::uint32_t>(source.remark.size());
  array.info.has_counts = !source.counts.empty();
  all.broadcast(View::bytes_of(array.info), source.root);
  array.remark.resize(array.info.remark_bytes);
  if (!array.remark.empty()) all.broadcast(View::bytes_of(array.remark), source.root);
  return array;
}

// It may be flat, and its rows may lie along several axes.
bool holds_rows_of(const ArrayInfo& out, const ArrayInfo& result) {
  const auto row = result.shape().subspan(1);
  const bool is_flat = out.axes <= (out.type != 0 ? 2 : 1);
  return out.dtype == result.dtype && out.type == result.type && out.count() == result.count() &&
         (is_flat ||
          (out.axes >= row.size() && std::ranges::equal(out.shape().last(row.size()), row)));
}

std::string describe_info(const ArrayInfo& info) {
  const bool is_of_records = info.type != 0;
  return fmt::format("{}[{}]",
                     is_of_records ? fmt::format("records of dtype {:x}", info.type)
                                   : std::string(kernels::name_of(info.dtype)),
                     fmt::join(info.shape().first(info.axes - (is_of_records ? 1 : 0)), ", "));
}

// Returns where `rows` rows of `result` go.
View make_room(Collectives& all, NewArray& result, std::size_t rows,
               const std::optional<GivenArray>& out) {
  ArrayInfo& info = result.info;
  info.extents[0] = rows;
  if (!out) {
    result.elements = allocate_private(rows * info.row_bytes());
    return {result.elements.get(), info.count(), info.dtype};
  }
  if (!holds_rows_of(out->info, info)) {
    all.channel().fail(FailureKind::mismatch, all.rank(),
                       fmt::format("rank {} gets {}, but its `out` is {}.", all.rank(),
                                   describe_info(info), describe_info(out->info)));
  }
  return out->elements;
}

// `in`, or a copy of it in `storage` if writing `out` could destroy it.
View apart_from(const View& out, const View& in, std::vector<std::byte>& storage) {
  if (!in.may_overlap(out)) return in;
  storage.resize(in.bytes());
  in.read(0, storage.size(), storage.data());
  return {storage.data(), in.count(), in.dtype()};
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

std::vector<std::string> gather_bytes(Communicator& group, std::string_view bytes,
                                      std::optional<int> root, std::uint64_t type) {
  if (root) check_rank("gather_object", "root", *root, group.size());
  std::vector<std::string> texts(root.value_or(group.rank()) == group.rank() ? index(group.size())
                                                                             : 0);
  const Operation operation = root ? Operation::gather_object : Operation::all_gather_object;
  group.run({.operation = operation, .root = root.value_or(0), .count = type},
            [&](Collectives& all) {
              const std::vector<std::size_t> lengths = all.all_gather_value(bytes.size());
              std::vector<View> parts;
              for (std::size_t peer = 0; peer < texts.size(); ++peer) {
                texts[peer].resize(lengths[peer]);
                parts.push_back(View::bytes_of(texts[peer]));
              }
              all.gather(View::bytes_of(bytes), View::joined(parts), Blocks(lengths, 1), root);
            });
  return texts;
}

void send_bytes(Communicator& group, std::string bytes, int dst, int tag, std::uint64_t type) {
  group.run(object_message(Message::Side::send, bytes, dst, tag, type));
}

std::string recv_bytes(Communicator& group, int src, int tag, std::uint64_t type) {
  std::string bytes;
  group.run(object_message(Message::Side::recv, bytes, src, tag, type));
  return bytes;
}

std::shared_ptr<void> empty_array(Communicator& group, DType dtype,
                                  std::span<const std::uint64_t> shape, Users users,
                                  Backing backing) {
  const Signature signature = empty_signature(dtype, shape);
  std::shared_ptr<void> elements;
  group.run(signature, [&](Collectives& all) {
    elements = allocate(all, signature.count * kernels::size_of(dtype), users, backing);
  });
  return elements;
}

std::size_t ArrayInfo::count() const {
  return std::accumulate(shape().begin(), shape().end(), std::size_t{1}, std::multiplies<>());
}

std::size_t ArrayInfo::row_bytes() const {
  return std::accumulate(shape().begin() + 1, shape().end(), kernels::size_of(dtype),
                         std::multiplies<>());
}

NewArray share_array(Collectives& all, const RootArray& source) {
  NewArray array = learn_from_root(all, source);
  const std::size_t bytes = array.info.count() * kernels::size_of(array.info.dtype);
  array.elements = share(all, source.elements, bytes, source.root);
  return array;
}

NewArray scatter_array(Collectives& all, const RootArray& source,
                       const std::optional<GivenArray>& out) {
  NewArray array = learn_from_root(all, source);
  std::vector<std::size_t> rows(index(all.size()), array.info.extents[0] / index(all.size()));
  if (!source.counts.empty() && all.rank() == source.root) rows = source.counts;
  if (array.info.has_counts) all.broadcast(View::bytes_of(rows), source.root);
  if (!source.counts.empty() && source.counts != rows) {
    all.channel().fail(FailureKind::mismatch, all.rank(),
                       fmt::format("rank {} passed the counts {}, but the root has {}.", all.rank(),
                                   source.counts, rows));
  }
  const View part = make_room(all, array, rows[index(all.rank())], out);
  std::vector<std::byte> copy;
  all.scatter(apart_from(part, source.elements, copy), part, Blocks(rows, array.info.row_bytes()),
              source.root);
  return array;
}

NewArray gather_rows(Collectives& all, const GivenArray& mine, std::optional<int> root,
                     const std::optional<GivenArray>& out) {
  const std::vector<std::size_t> rows = all.all_gather_value<std::size_t>(mine.info.extents[0]);
  NewArray array{mine.info};
  View joined;
  if (root.value_or(all.rank()) == all.rank()) {
    joined = make_room(all, array, std::reduce(rows.begin(), rows.end()), out);
  }
  std::vector<std::byte> copy;
  all.gather(apart_from(joined, mine.elements, copy), joined, Blocks(rows, mine.info.row_bytes()),
             root);
  return array;
}

NewArray exchange_rows(Collectives& all, const GivenArray& mine,
                       std::span<const std::size_t> counts, const std::optional<GivenArray>& out) {
  std::vector<std::size_t> sent(counts.begin(), counts.end());
  std::vector<std::size_t> coming(sent.size());
  all.all_to_all(View::bytes_of(sent), View::bytes_of(coming));
  NewArray array{mine.info};
  const View joined = make_room(all, array, std::reduce(coming.begin(), coming.end()), out);
  const std::size_t row = mine.info.row_bytes() / kernels::size_of(mine.info.dtype);
  for (std::size_t& count : sent) count *= row;
  for (std::size_t& count : coming) count *= row;
  std::vector<std::byte> copy;
  all.all_to_all(apart_from(joined, mine.elements, copy), joined, sent, coming);
  return array;
}

GatheredBytes gather_uneven(Collectives& all, const View& mine) {
  std::vector<std::size_t> lengths = all.all_gather_value(mine.bytes());
  const std::size_t total = std::reduce(lengths.begin(), lengths.end());
  const auto data = allocate_private(total);
  all.gather(mine, View(data.get(), total, DType::uint8), Blocks(lengths, 1), std::nullopt);
  return {data, std::move(lengths)};
}

}  // namespace shoal::comm
