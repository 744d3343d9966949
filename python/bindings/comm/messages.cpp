#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "comm/objects.h"

namespace shoal::python {
namespace {

using Side = comm::Message::Side;

int to_peer(const Group& group, std::string_view called, Side side, nb::handle value) {
  if (side == Side::recv && value.is_none()) return any_source;
  const std::string_view role = side == Side::send ? "dst" : "src";
  const int peer = to_int(called, role, value);
  if (peer != no_rank) comm::check_rank(called, role, peer, group.size());
  return peer;
}

struct Half {
  comm::Message message;
  nb::object owner;
};

Half to_half(const Group& group, std::string_view called, Side side, nb::handle x,
             nb::handle peer_value, nb::handle tag) {
  const int peer = to_peer(group, called, side, peer_value);
  Array array = peer == no_rank && x.is_none()
                    ? Array{}
                    : to_records(called, x, side == Side::send ? Access::read : Access::write);
  return {{side, std::move(array.view), peer, to_int(called, "tag", tag), array.shape},
          std::move(array.owner)};
}

template <Side side>
nb::object transfer(const Group& group, nb::handle x, nb::handle peer, nb::handle tag,
                    Truth background) {
  Half half = to_half(group, side == Side::send ? "send" : "recv", side, x, peer, tag);
  if (half.message.peer == no_rank) {
    const int sender = inside(group).run(std::move(half.message));
    return background ? nb::none() : nb::object(nb::int_(sender));
  }
  if (background) return start(group, std::move(half.message), std::move(half.owner));
  return nb::int_(value_without_gil([&] { return inside(group).run(std::move(half.message)); }));
}

int sendrecv(const Group& group, nb::handle x, nb::handle dst, nb::handle y, nb::handle src,
             nb::handle tag) {
  Half out = to_half(group, "sendrecv", Side::send, x, dst, tag);
  Half in = to_half(group, "sendrecv", Side::recv, y, src, tag);
  return value_without_gil(
      [&] { return inside(group).run(std::move(out.message), std::move(in.message)); });
}

void send_bytes(const Group& group, const nb::bytes& data, nb::handle dst, nb::handle tag_value) {
  const int peer = to_peer(group, "send_object", Side::send, dst);
  const int tag = to_int("send_object", "tag", tag_value);
  without_gil([&] { comm::send_bytes(inside(group), {data.c_str(), data.size()}, peer, tag); });
}

nb::bytes recv_bytes(const Group& group, nb::handle src, nb::handle tag_value) {
  const int peer = to_peer(group, "recv_object", Side::recv, src);
  const int tag = to_int("recv_object", "tag", tag_value);
  const std::string bytes =
      value_without_gil([&] { return comm::recv_bytes(inside(group), peer, tag); });
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

void bind_messages(nb::module_& module, nb::class_<Group>& group) {
  const auto any = nb::arg().none();
  module.attr("no_rank") = no_rank;
  group.def("send", transfer<Side::send>, any, any, any, any)
      .def("recv", transfer<Side::recv>, any, any, any, any)
      .def("sendrecv", sendrecv, any, any, any, any, any)
      .def("send_bytes", send_bytes, nb::arg(), any, any)
      .def("recv_bytes", recv_bytes, any, any);
}

}  // namespace shoal::python
