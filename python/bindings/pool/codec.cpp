#include "bindings/pool/codec.h"

#include <string_view>

#include "bindings/array.h"

namespace shoal::python {
namespace {

enum class Tag : char { none, yes, no, integer, real, text, bytes, tuple, list, dict, pickle };

// Pickle writes a repeated object once, so containers beyond this are left to it.
constexpr std::size_t largest_container = 4096;
constexpr std::size_t longest_string = std::size_t{1} << 31U;
constexpr int deepest = 8;

// Writes values that pickle would bring back equal, with the same types and no shared mutable part.
class Writer {
 public:
  explicit Writer(pool::Bytes& bytes) : bytes_(bytes), limit_(bytes.size() + largest_container) {}

  // `is_only_way` says that nothing else in the message can refer to the value's container.
  bool write(PyObject* value, int depth = 0, bool is_only_way = true) {
    if (PyLong_CheckExact(value)) return write_integer(value);
    if (PyFloat_CheckExact(value)) return put(Tag::real, PyFloat_AS_DOUBLE(value));
    return value == Py_None ? put(Tag::none) : write_other(value, depth, is_only_way);
  }

 private:
  [[gnu::noinline]] bool write_other(PyObject* value, int depth, bool is_only_way) {
    if (PyBool_Check(value)) return put(value == Py_True ? Tag::yes : Tag::no);
    if (PyUnicode_CheckExact(value)) return write_text(value, depth);
    if (PyBytes_CheckExact(value)) {
      return write_string(Tag::bytes, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value), depth);
    }
    is_only_way = is_only_way && (depth == 0 || Py_REFCNT(value) == 1);
    if (depth == deepest) return false;
    if (PyTuple_CheckExact(value)) return write_items(Tag::tuple, value, depth, is_only_way);
    if (PyList_CheckExact(value)) return is_only_way && write_items(Tag::list, value, depth, true);
    return PyDict_CheckExact(value) && is_only_way && write_dict(value, depth);
  }

  template <class... Values>
  bool put(Values... values) {
    bytes_.put(values...);
    return true;
  }

  bool write_integer(PyObject* value) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow == 0 && put(Tag::integer, number);
  }

  bool write_text(PyObject* value, int depth) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value, &size);
    if (text == nullptr) PyErr_Clear();  // It holds a surrogate.
    return text != nullptr && write_string(Tag::text, text, size, depth);
  }

  bool write_string(Tag tag, const char* data, Py_ssize_t size, int depth) {
    const auto length = static_cast<std::size_t>(size);
    if (length >= (depth == 0 ? longest_string : largest_container)) return false;
    put(tag, static_cast<std::uint32_t>(length));
    bytes_.append({data, length});
    return true;
  }

  bool write_part(PyObject* value, int depth, bool is_only_way) {
    return bytes_.size() < limit_ && write(value, depth + 1, is_only_way);
  }

  bool write_items(Tag tag, PyObject* sequence, int depth, bool is_only_way) {
    const Py_ssize_t count = PySequence_Fast_GET_SIZE(sequence);
    put(tag, static_cast<std::uint32_t>(count));
    for (Py_ssize_t at = 0; at < count; ++at) {
      if (!write_part(PySequence_Fast_GET_ITEM(sequence, at), depth, is_only_way)) return false;
    }
    return true;
  }

  bool write_dict(PyObject* dict, int depth) {
    put(Tag::dict, static_cast<std::uint32_t>(PyDict_GET_SIZE(dict)));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value) != 0;) {
      if (!write_part(key, depth, true) || !write_part(value, depth, true)) return false;
    }
    return true;
  }

  pool::Bytes& bytes_;
  std::size_t limit_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  nb::object read() {
    const Tag tag = take<Tag>();
    if (tag == Tag::integer) return checked(PyLong_FromLongLong(take<std::int64_t>()));
    if (tag == Tag::real) return checked(PyFloat_FromDouble(take<double>()));
    return read_other(tag);
  }

 private:
  [[gnu::noinline]] nb::object read_other(Tag tag) {
    switch (tag) {
      case Tag::yes:
        return nb::bool_(true);
      case Tag::no:
        return nb::bool_(false);
      case Tag::text:
        return read_string(PyUnicode_FromStringAndSize);
      case Tag::bytes:
        return read_string(PyBytes_FromStringAndSize);
      case Tag::tuple:
        return read_items(PyTuple_New);
      case Tag::list:
        return read_items(PyList_New);
      case Tag::dict:
        return read_dict();
      default:
        return nb::none();
    }
  }

  template <class T>
  T take() {
    return pool::take<T>(rest_);
  }

  nb::object read_string(PyObject* (*make)(const char*, Py_ssize_t)) {
    const std::string_view text = pool::take(rest_, take<std::uint32_t>());
    return checked(make(text.data(), static_cast<Py_ssize_t>(text.size())));
  }

  // The items come first, since a collection must not find the container half filled.
  nb::object read_items(PyObject* (*make)(Py_ssize_t)) {
    std::vector<nb::object> items(take<std::uint32_t>());
    for (nb::object& item : items) item = read();
    nb::object sequence = checked(make(static_cast<Py_ssize_t>(items.size())));
    PyObject** place = PySequence_Fast_ITEMS(sequence.ptr());
    for (nb::object& item : items) *place++ = item.release().ptr();
    return sequence;
  }

  nb::object read_dict() {
    nb::dict dict;
    for (auto count = take<std::uint32_t>(); count > 0; --count) {
      const nb::object key = read();
      dict[key] = read();
    }
    return dict;
  }

  std::string_view rest_;
};

// `view` is a contiguous memoryview.
void attach(nb::handle view, pool::MessageWriter& writer, Sender sender) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  const std::span bytes(static_cast<const std::byte*>(buffer.buf),
                        static_cast<std::size_t>(buffer.len));
  auto region = sender == Sender::parent ? os::SharedMemory::for_workers(bytes.data()) : nullptr;
  if (region && region->size() == bytes.size()) return writer.attach(std::move(region));
  without_gil([&] { writer.attach(bytes); });
}

[[gnu::noinline]] nb::object unpickle(const pool::Message& message) {
  static LazyImport lazy_loads{"shoal._pool.pickling", "loads"};
  PyObject* loads = lazy_loads.get().ptr();
  nb::list buffers;
  for (const pool::MappedBlob& each : message.attachments) {
    buffers.append(to_byte_array(each.memory, each.size));
  }
  const std::string_view pickle = message.body.substr(1);
  const nb::object view = checked(PyMemoryView_FromMemory(
      const_cast<char*>(pickle.data()), static_cast<Py_ssize_t>(pickle.size()), PyBUF_READ));
  try {
    return call_python(loads, nb::handle(view), nb::handle(buffers));
  } catch (const nb::python_error&) {
    view.attr("release")();  // The traceback keeps it, but not what it shows.
    throw;
  }
}

[[gnu::noinline]] void pickle(nb::handle value, nb::handle dumps, pool::MessageWriter& writer,
                              Sender sender) {
  const auto parts = nb::borrow<nb::tuple>(call_python(dumps, value));
  const auto bytes = nb::borrow<nb::bytes>(parts[0]);
  writer.restart_message();
  writer.body().put(Tag::pickle);
  writer.body().append({bytes.c_str(), bytes.size()});
  for (const nb::handle view : nb::borrow<nb::list>(parts[1])) attach(view, writer, sender);
}

}  // namespace

bool encode(nb::handle value, nb::handle dumps, pool::MessageWriter& writer, Sender sender) {
  if (Writer(writer.body()).write(value.ptr())) return false;
  pickle(value, dumps, writer, sender);
  return true;
}

nb::object decode(const pool::Message& message) {
  if (message.body[0] == static_cast<char>(Tag::pickle)) return unpickle(message);
  return Reader(message.body).read();
}

}  // namespace shoal::python
