#include <shoal/group.h>

#include <array>

#include "comm/communicator.h"
#include "comm/join.h"
#include "comm/objects.h"

namespace shoal {
namespace {

using comm::Call;
using comm::Message;
using comm::Operation;
using comm::View;

std::vector<std::size_t> copy_of(Counts counts) { return {counts.begin(), counts.end()}; }

Call broadcast_call(Buffer data, int root) {
  return {.operation = Operation::broadcast, .out = data, .root = root};
}

Call all_reduce_call(Buffer data, Op op) {
  return {.operation = Operation::all_reduce, .out = data, .op = op};
}

Call reduce_call(Buffer data, int root, Op op) {
  return {.operation = Operation::reduce, .out = data, .op = op, .root = root};
}

Call all_gather_call(ConstBuffer in, Buffer out, Counts counts) {
  return {.operation = Operation::all_gather, .in = in, .out = out, .out_counts = copy_of(counts)};
}

Call reduce_scatter_call(ConstBuffer in, Buffer out, Op op, Counts counts) {
  return {.operation = Operation::reduce_scatter,
          .in = in,
          .out = out,
          .op = op,
          .in_counts = copy_of(counts)};
}

Call all_to_all_call(ConstBuffer in, Buffer out, Counts in_counts, Counts out_counts) {
  return {.operation = Operation::all_to_all,
          .in = in,
          .out = out,
          .in_counts = copy_of(in_counts),
          .out_counts = copy_of(out_counts)};
}

Call gather_call(ConstBuffer in, Buffer out, int root, int rank) {
  return {.operation = Operation::gather, .in = in, .out = rank == root ? out : View(), .root = root};
}

Call scatter_call(ConstBuffer in, Buffer out, int root, int rank) {
  return {.operation = Operation::scatter, .in = rank == root ? in : View(), .out = out, .root = root};
}

}  // namespace

Group::Group(std::shared_ptr<comm::Communicator> communicator) noexcept
    : communicator_(std::move(communicator)) {}

int Group::rank() const noexcept { return communicator_->rank(); }
int Group::size() const noexcept { return communicator_->size(); }

void Group::barrier() const { communicator_->run(Call{}); }
Work Group::barrier_async() const { return Work(communicator_->submit(Call{})); }

void Group::broadcast(Buffer data, int root) const {
  communicator_->run(broadcast_call(data, root));
}
Work Group::broadcast_async(Buffer data, int root) const {
  return Work(communicator_->submit(broadcast_call(data, root)));
}

void Group::all_reduce(Buffer data, Op op) const { communicator_->run(all_reduce_call(data, op)); }
Work Group::all_reduce_async(Buffer data, Op op) const {
  return Work(communicator_->submit(all_reduce_call(data, op)));
}

void Group::reduce(Buffer data, int root, Op op) const {
  communicator_->run(reduce_call(data, root, op));
}
Work Group::reduce_async(Buffer data, int root, Op op) const {
  return Work(communicator_->submit(reduce_call(data, root, op)));
}

void Group::all_gather(ConstBuffer in, Buffer out, Counts counts) const {
  communicator_->run(all_gather_call(in, out, counts));
}
Work Group::all_gather_async(ConstBuffer in, Buffer out, Counts counts) const {
  return Work(communicator_->submit(all_gather_call(in, out, counts)));
}

void Group::reduce_scatter(ConstBuffer in, Buffer out, Op op, Counts counts) const {
  communicator_->run(reduce_scatter_call(in, out, op, counts));
}
Work Group::reduce_scatter_async(ConstBuffer in, Buffer out, Op op, Counts counts) const {
  return Work(communicator_->submit(reduce_scatter_call(in, out, op, counts)));
}

void Group::all_to_all(ConstBuffer in, Buffer out, Counts in_counts, Counts out_counts) const {
  communicator_->run(all_to_all_call(in, out, in_counts, out_counts));
}
Work Group::all_to_all_async(ConstBuffer in, Buffer out, Counts in_counts,
                             Counts out_counts) const {
  return Work(communicator_->submit(all_to_all_call(in, out, in_counts, out_counts)));
}

void Group::gather(ConstBuffer in, Buffer out, int root) const {
  communicator_->run(gather_call(in, out, root, rank()));
}
Work Group::gather_async(ConstBuffer in, Buffer out, int root) const {
  return Work(communicator_->submit(gather_call(in, out, root, rank())));
}

void Group::scatter(ConstBuffer in, Buffer out, int root) const {
  communicator_->run(scatter_call(in, out, root, rank()));
}
Work Group::scatter_async(ConstBuffer in, Buffer out, int root) const {
  return Work(communicator_->submit(scatter_call(in, out, root, rank())));
}

void Group::send(ConstBuffer data, int dst, int tag) const {
  communicator_->run(Message{Message::Side::send, data, dst, tag});
}
Work Group::send_async(ConstBuffer data, int dst, int tag) const {
  return Work(communicator_->submit(Message{Message::Side::send, data, dst, tag}));
}

int Group::recv(Buffer data, int src, int tag) const {
  return communicator_->run(Message{Message::Side::recv, data, src, tag});
}
Future<int> Group::recv_async(Buffer data, int src, int tag) const {
  auto pending = communicator_->submit(Message{Message::Side::recv, data, src, tag});
  auto sender = pending->sender();
  return {std::move(sender), Work(std::move(pending))};
}

Group Group::split(std::int64_t color, std::int64_t key) const {
  return Group(comm::split(*communicator_, color, key));
}
std::optional<Group> Group::split(std::optional<std::int64_t> color, std::int64_t key) const {
  auto communicator = comm::split(*communicator_, color, key);
  return communicator ? std::optional(Group(std::move(communicator))) : std::nullopt;
}

void Group::broadcast_bytes(std::string& bytes, int root) const {
  comm::broadcast_bytes(*communicator_, bytes, root);
}

std::vector<std::string> Group::all_gather_bytes(const std::string& bytes) const {
  return comm::all_gather_bytes(*communicator_, bytes);
}

std::shared_ptr<void> Group::allocate(std::size_t count, DType dtype) const {
  return comm::empty_array(*communicator_, dtype, std::array<std::uint64_t, 1>{count});
}

Work Group::share_elements(ConstBuffer data, int root, Deliver deliver) const {
  comm::check_rank("share", "root", root, size());
  const comm::ArrayInfo info{.dtype = data.dtype, .axes = 1, .extents = {data.count}};
  return Work(communicator_->submit(
      {.operation = Operation::share, .form = comm::Form::typed, .dtype = data.dtype, .root = root},
      [data, info, root, done = std::move(deliver)](comm::Channel& channel) {
        const comm::NewArray shared = comm::share_array(channel, data, info, root);
        done(shared.elements, shared.info.count());
      }));
}

}  // namespace shoal
