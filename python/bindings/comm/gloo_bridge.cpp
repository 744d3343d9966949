#include "bindings/comm/gloo_bridge.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/array.h"
#include "bindings/gil.h"
#include "os/self.h"

namespace shoal::python {

Bridge::Bridge(int address, std::vector<std::uint64_t> labels, std::string key)
    : queue_(std::make_shared<comm::QueueTransport>()),
      fabric_(std::make_shared<comm::Fabric>(queue_, address, std::move(labels), std::move(key))) {}

namespace {

// Gives each packet's address, its bytes, and whether it is part of a farewell. Each array holds
// its ticket.
nb::list take_outgoing(const Bridge& bridge) {
  std::vector<comm::QueueTransport::Entry> entries;
  without_gil([&] { entries = bridge.queue().take(); });
  nb::list packets;
  for (comm::QueueTransport::Entry& each : entries) {
    const auto held = std::make_shared<comm::QueueTransport::Entry>(std::move(each));
    const std::shared_ptr<void> data(held, held->packet.data.get());
    packets.append(
        nb::make_tuple(held->address, to_byte_array(data, held->packet.bytes),
                       comm::envelope_of(held->packet.data.get()).group == comm::no_group));
  }
  return packets;
}

// Gloo does not say how much it has received, but the envelope does.
void deliver(const Bridge& bridge, int address, nb::handle room) {
  const comm::View received = to_array("deliver", room, Access::read).view;
  const std::size_t bytes = std::min(
      sizeof(comm::Envelope) + comm::envelope_of(received.data()).payload_bytes, received.bytes());
  const comm::Packet packet = comm::allocate_packet(bytes);
  received.read(0, bytes, packet.data.get());
  bridge.fabric()->receive(address, packet);
}

void take_leave(const Bridge& bridge, double patience) {
  without_gil([&] { bridge.fabric()->take_leave(os::Seconds(patience)); });
}

}  // namespace

void bind_bridge(nb::module_& module) {
  module.attr("largest_packet") = comm::largest_packet;
  module.def("machine_id", os::machine_id);
  nb::class_<Bridge>(module, "Bridge")
      .def(nb::init<int, std::vector<std::uint64_t>, std::string>())
      .def("take_outgoing", take_outgoing)
      .def("deliver", deliver)
      .def("lose", [](const Bridge& self, int address,
                      const std::string& how) { self.fabric()->report_lost(address, how); })
      .def("is_abandoned", [](const Bridge& self) { return self.fabric()->is_abandoned(); })
      .def("has_seen_failure", [](const Bridge& self) { return self.fabric()->has_seen_failure(); })
      .def("expects_packets", [](const Bridge& self) { return self.fabric()->expects_packets(); })
      .def("take_leave", take_leave)
      .def("close", [](const Bridge& self) {
        self.fabric()->shut();
        self.queue().close();
      });
}

}  // namespace shoal::python
