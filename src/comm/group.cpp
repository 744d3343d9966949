#include <shoal/group.h>

#include <array>

#include "comm/communicator.h"
#include "comm/objects.h"
#include "comm/subgroups.h"

namespace shoal {
namespace {

using comm::Call;
using comm::Message;
using comm::Operation;
using comm::View;

Call in_place(Operation operation, Buffer data, int root, Op op = Op::sum) {
  return Call(operation, {}, data, root, op);
}

Call divided(Operation operation, ConstBuffer in, Buffer out, Counts in_counts, Counts out_counts,
             Op op = Op::sum) {
  Call call(operation, in, out, 0, op);
  if (!in_counts.empty()) call.in_counts.assign(in_counts.begin(), in_counts.end());
  if (!out_counts.empty()) call.out_counts.assign(out_counts.begin(), out_counts.end());
  return call;
}

Call out_of_place(Operation operation, ConstBuffer in, View out, int root, Op op) {
  Call call(operation, in, std::move(out), root, op);
  call.is_out_of_place = true;
  return call;
}

Call gather_call(ConstBuffer in, Buffer out, int rank, int root, Counts counts) {
  Call call = divided(Operation::gather, in, rank == root ? out : Buffer(), {}, counts);
  call.root = root;
  return call;
}

Call scatter_call(ConstBuffer in, Buffer out, int rank, int root, Counts counts) {
  Call call = divided(Operation::scatter, rank == root ? in : ConstBuffer(), out, counts, {});
  call.root = root;
  return call;
}

}  // namespace

Group::Group(std::shared_ptr<comm::Communicator> communicator) noexcept
    : communicator_(std::move(communicator)) {}

int Group::rank() const noexcept { return communicator_->rank(); }
int Group::size() const noexcept { return communicator_->size(); }

void Group::barrier() const { communicator_->run(Call(Operation::barrier)); }
Work Group::barrier_async() const { return Work(communicator_->submit(Call(Operation::barrier))); }

void Group::broadcast(Buffer data, int root) const {
  communicator_->run(in_place(Operation::broadcast, data, root));
}
Work Group::broadcast_async(Buffer data, int root) const {
  return Work(communicator_->submit(in_place(Operation::broadcast, data, root)));
}

void Group::all_reduce(Buffer data, Op op) const {
  communicator_->run(in_place(Operation::all_reduce, data, 0, op));
}
Work Group::all_reduce_async(Buffer data, Op op) const {
  return Work(communicator_->submit(in_place(Operation::all_reduce, data, 0, op)));
}

void Group::reduce(Buffer data, int root, Op op) const {
  communicator_->run(in_place(Operation::reduce, data, root, op));
}
Work Group::reduce_async(Buffer data, int root, Op op) const {
  return Work(communicator_->submit(in_place(Operation::reduce, data, root, op)));
}

void Group::all_reduce(ConstBuffer in, Buffer out, Op op) const {
  communicator_->run(out_of_place(Operation::all_reduce, in, out, 0, op));
}
Work Group::all_reduce_async(LastingBuffer in, Buffer out, Op op) const {
  return Work(communicator_->submit(out_of_place(Operation::all_reduce, in, out, 0, op)));
}

void Group::reduce(ConstBuffer in, Buffer out, int root, Op op) const {
  communicator_->run(out_of_place(Operation::reduce, in, rank() == root ? out : View(), root, op));
}
Work Group::reduce_async(LastingBuffer in, Buffer out, int root, Op op) const {
  return Work(communicator_->submit(
      out_of_place(Operation::reduce, in, rank() == root ? out : View(), root, op)));
}

void Group::all_gather(ConstBuffer in, Buffer out, Counts counts) const {
  communicator_->run(divided(Operation::all_gather, in, out, {}, counts));
}
Work Group::all_gather_async(LastingBuffer in, Buffer out, Counts counts) const {
  return Work(communicator_->submit(divided(Operation::all_gather, in, out, {}, counts)));
}

void Group::reduce_scatter(ConstBuffer in, Buffer out, Op op, Counts counts) const {
  communicator_->run(divided(Operation::reduce_scatter, in, out, counts, {}, op));
}
Work Group::reduce_scatter_async(LastingBuffer in, Buffer out, Op op, Counts counts) const {
  return Work(communicator_->submit(divided(Operation::reduce_scatter, in, out, counts, {}, op)));
}

void Group::all_to_all(ConstBuffer in, Buffer out, Counts in_counts, Counts out_counts) const {
  communicator_->run(divided(Operation::all_to_all, in, out, in_counts, out_counts));
}
Work Group::all_to_all_async(LastingBuffer in, Buffer out, Counts in_counts,
                             Counts out_counts) const {
  return Work(
      communicator_->submit(divided(Operation::all_to_all, in, out, in_counts, out_counts)));
}

void Group::gather(ConstBuffer in, Buffer out, int root, Counts counts) const {
  communicator_->run(gather_call(in, out, rank(), root, counts));
}
Work Group::gather_async(LastingBuffer in, Buffer out, int root, Counts counts) const {
  return Work(communicator_->submit(gather_call(in, out, rank(), root, counts)));
}

void Group::scatter(ConstBuffer in, Buffer out, int root, Counts counts) const {
  communicator_->run(scatter_call(in, out, rank(), root, counts));
}
Work Group::scatter_async(LastingBuffer in, Buffer out, int root, Counts counts) const {
  return Work(communicator_->submit(scatter_call(in, out, rank(), root, counts)));
}

void Group::send(ConstBuffer data, int dst, int tag) const {
  communicator_->run(Message{Message::Side::send, data, dst, tag});
}
Work Group::send_async(LastingBuffer data, int dst, int tag) const {
  return Work(communicator_->submit(Message{Message::Side::send, data, dst, tag}));
}

int Group::recv(Buffer data, int src, int tag) const {
  return communicator_->run(Message{Message::Side::recv, data, src, tag});
}
Future<int> Group::recv_async(Buffer data, int src, int tag) const {
  auto pending = communicator_->submit(Message{Message::Side::recv, data, src, tag});
  std::shared_ptr<int> sender(std::shared_ptr<void>(), pending->peer());  // The Work owns it.
  return {std::move(sender), Work(std::move(pending))};
}

int Group::sendrecv(ConstBuffer in, int dst, Buffer out, int src, int tag) const {
  return communicator_->run(Message{Message::Side::send, in, dst, tag},
                            Message{Message::Side::recv, out, src, tag});
}

void Group::send_bytes(std::string bytes, int dst, int tag, std::uint64_t type) const {
  comm::send_bytes(*communicator_, std::move(bytes), dst, tag, type);
}
std::string Group::recv_bytes(int src, int tag, std::uint64_t type) const {
  return comm::recv_bytes(*communicator_, src, tag, type);
}

Group Group::split(std::int64_t color, std::int64_t key) const {
  return Group(comm::split(*communicator_, color, key));
}
std::optional<Group> Group::split(std::optional<std::int64_t> color, std::int64_t key) const {
  auto communicator = comm::split(*communicator_, color, key);
  return communicator ? std::optional(Group(std::move(communicator))) : std::nullopt;
}

void Group::broadcast_bytes(std::string& bytes, int root, std::uint64_t type) const {
  comm::broadcast_bytes(*communicator_, bytes, root, type);
}

std::vector<std::string> Group::gather_bytes(const std::string& bytes, std::optional<int> root,
                                             std::uint64_t type) const {
  return comm::gather_bytes(*communicator_, bytes, root, type);
}

std::shared_ptr<void> Group::allocate(std::size_t count, DType dtype) const {
  return comm::empty_array(*communicator_, dtype, std::array<std::uint64_t, 1>{count});
}

Work Group::share_elements(ConstBuffer data, int root, Deliver deliver) const {
  comm::check_rank("share", "root", root, size());
  const comm::ArrayInfo info{.dtype = data.dtype, .axes = 1, .extents = {data.count}};
  return Work(communicator_->submit(
      {.operation = Operation::share, .form = comm::Form::typed, .dtype = data.dtype, .root = root},
      [data, info, root, done = std::move(deliver)](comm::Collectives& all) {
        const comm::NewArray shared = comm::share_array(all, {root, data, info});
        done(shared.elements, shared.info.count());
      }));
}

}  // namespace shoal
