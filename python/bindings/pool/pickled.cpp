#include "bindings/pool/pickled.h"

#include <string_view>

#include "bindings/array.h"
#include "bindings/pool/calling.h"

namespace shoal::python {

std::span<const std::byte> bytes_in(nb::handle view) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  return {static_cast<const std::byte*>(buffer.buf), static_cast<std::size_t>(buffer.len)};
}

bool attach_if_shared(std::span<const std::byte> bytes, pool::MessageWriter& writer,
                      Sender sender) {
  auto region = sender == Sender::parent ? os::SharedMemory::for_workers(bytes.data()) : nullptr;
  if (!region || region->size() != bytes.size()) return false;
  writer.attach(std::move(region));
  return true;
}

void pickle(nb::handle value, nb::handle dumps, pool::MessageWriter& writer, Sender sender) {
  writer.restart_message();
  const auto parts = nb::borrow<nb::tuple>(call_python(dumps, value));
  const auto pickled = nb::borrow<nb::bytes>(parts[0]);
  writer.body().put(Tag::pickle);
  writer.body().append({pickled.c_str(), pickled.size()});
  for (const nb::handle buffer : nb::borrow<nb::list>(parts[1])) {
    if (!PyMemoryView_Check(buffer.ptr())) {
      writer.attach(nb::cast<const StoredBuffer&>(buffer).blob);
    } else if (const auto bytes = bytes_in(buffer); !attach_if_shared(bytes, writer, sender)) {
      without_gil([&] { writer.attach(bytes); });
    }
  }
}

[[gnu::noinline]] nb::object unpickle(const pool::Message& message) {
  static LazyImport lazy_loads{"shoal._pool.values.pickling", "loads"};
  PyObject* loads = lazy_loads.get().ptr();
  nb::list buffers;
  for (const pool::MappedBlob& each : message.attachments) {
    buffers.append(to_byte_array(each.memory, each.size));
  }
  const std::string_view pickled = message.body.substr(1);
  const nb::object view = checked(PyMemoryView_FromMemory(
      const_cast<char*>(pickled.data()), static_cast<Py_ssize_t>(pickled.size()), PyBUF_READ));
  try {
    return call_python(loads, nb::handle(view), nb::handle(buffers));
  } catch (const nb::python_error&) {
    view.attr("release")();  // The traceback keeps it, but not what it shows.
    throw;
  }
}

}  // namespace shoal::python
