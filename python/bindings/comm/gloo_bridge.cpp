#include "bindings/comm/gloo_bridge.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/array.h"
#include "bindings/gil.h"
#include "os/self.h"

namespace shoal::python {

GlooBridge::GlooBridge(int address, std::vector<std::uint64_t> labels, std::string key)
    : queue_(std::make_shared<comm::QueueTransport>()),
      router_(std::make_shared<comm::Router>(queue_, address, std::move(labels), std::move(key))) {}

namespace {

// Gives each packet's address, its bytes, and whether it is part of a farewell. Each array holds
// its ticket.
nb::list take_outgoing(const GlooBridge& bridge) {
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
void deliver(const GlooBridge& bridge, int address, nb::handle room) {
  const comm::View received = to_array("deliver", room, Access::read).view;
  const std::size_t bytes = std::min(
      sizeof(comm::Envelope) + comm::envelope_of(received.data()).payload_bytes, received.bytes());
  const comm::Packet packet = comm::allocate_packet(bytes);
  received.read(0, bytes, packet.data.get());
  bridge.router()->receive(address, packet);
}

void take_leave(const GlooBridge& bridge, double timeout) {
  without_gil([&] { bridge.router()->take_leave(os::Seconds(timeout)); });
}

}  // namespace

void bind_bridge(nb::module_& module) {
  module.attr("largest_packet") = comm::largest_packet;
  module.def("machine_id", os::machine_id);
  nb::class_<GlooBridge>(module, "GlooBridge")
      .def(nb::init<int, std::vector<std::uint64_t>, std::string>())
      .def("take_outgoing", take_outgoing)
      .def("deliver", deliver)
      .def("lose", [](const GlooBridge& self, int address,
                      const std::string& how) { self.router()->report_lost(address, how); })
      .def("is_abandoned", [](const GlooBridge& self) { return self.router()->is_abandoned(); })
      .def("has_seen_failure",
           [](const GlooBridge& self) { return self.router()->has_seen_failure(); })
      .def("expects_packets",
           [](const GlooBridge& self) { return self.router()->expects_packets(); })
      .def("take_leave", take_leave)
      .def("close", [](const GlooBridge& self) {
        self.router()->shut();
        self.queue().close();
      });
}

}  // namespace shoal::python
