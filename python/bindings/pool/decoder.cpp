#include "bindings/pool/decoder.h"

#include <array>
#include <functional>
#include <string_view>
#include <utility>

#include "bindings/array.h"
#include "bindings/pool/calling.h"
#include "bindings/pool/numpy_values.h"
#include "bindings/pool/pickled.h"

namespace shoal::python {
namespace {

nb::object bytes_from(std::string_view bytes) {
  return checked(PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
}

nb::object text_from(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogatepass"));
}

// Keys and labels are made once, which saves the time of making and of hashing them, and the memory
// of a million copies among the results. The GIL guards the table.
nb::object common_string(std::string_view characters, bool is_text) {
  struct Entry {
    PyObject* string;
    std::uint32_t hash;
    std::uint32_t candidate;  // Most strings never come again, so only a second one is kept.
  };
  static std::array<std::array<Entry, 4096>, 2> tables{};
  auto& table = tables[is_text ? 1 : 0];
  const std::uint64_t wide = std::hash<std::string_view>()(characters);
  const auto hash = static_cast<std::uint32_t>(wide >> 32U);
  Entry& entry = table[wide % table.size()];
  if (entry.hash == hash && entry.string != nullptr &&
      narrow_characters(entry.string) == characters) {
    return nb::borrow(entry.string);
  }
  nb::object made = is_text ? text_from(characters) : bytes_from(characters);
  if (std::exchange(entry.candidate, hash) != hash) return made;
  Py_XDECREF(entry.string);
  entry = {.string = made.inc_ref().ptr(), .hash = hash, .candidate = 0};
  return made;
}

nb::object make_object(nb::handle kind, nb::handle arguments) {
  auto* type = reinterpret_cast<PyTypeObject*>(kind.ptr());
  if (!PyType_Check(kind.ptr()) || type->tp_new == nullptr) {
    PyErr_Format(PyExc_TypeError, "cannot make an instance of %R here", kind.ptr());
    throw nb::python_error();
  }
  return checked(running([&] { return type->tp_new(type, arguments.ptr(), nullptr); }));
}

// Nothing if there is no such attribute.
nb::object attribute_of(nb::handle object, Name& name) {
  PyObject* text = name.get().ptr();
  PyObject* found = nullptr;
#if PY_VERSION_HEX >= 0x030D0000
  check_status(running([&] { return PyObject_GetOptionalAttr(object.ptr(), text, &found); }));
#else
  check_status(running([&] { return _PyObject_LookupAttr(object.ptr(), text, &found); }));
#endif
  return nb::steal(found);
}

void set_item(nb::handle container, nb::handle key, nb::handle value) {
  check_status(running([&] { return PyObject_SetItem(container.ptr(), key.ptr(), value.ptr()); }));
}

nb::object interned(nb::object name) {
  PyObject* text = name.release().ptr();
  if (PyUnicode_CheckExact(text)) PyUnicode_InternInPlace(&text);
  return nb::steal(text);
}

// Gives `use` each pair of a state, which must be a dict or None.
template <class Use>
void for_each_attribute(nb::handle state, Use use) {
  if (state.is_none()) return;
  if (!PyDict_Check(state.ptr())) {
    static LazyImport error{"pickle", "UnpicklingError"};
    PyErr_SetString(error.get().ptr(), "an object without __setstate__ needs a dict as its state");
    throw nb::python_error();
  }
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(state.ptr(), &at, &name, &value) != 0;) {
    use(interned(nb::borrow(name)), nb::borrow(value));
  }
}

void set_state(nb::handle object, nb::handle state) {
  static Name method{"__setstate__"};
  if (const nb::object own = attribute_of(object, method); own.is_valid()) {
    call_python(own, state);
    return;
  }
  const bool has_slots = PyTuple_Check(state.ptr()) && PyTuple_GET_SIZE(state.ptr()) == 2;
  nb::object attributes;
  for_each_attribute(has_slots ? PyTuple_GET_ITEM(state.ptr(), 0) : state,
                     [&](nb::handle name, nb::handle value) {
                       static Name dict{"__dict__"};
                       if (!attributes.is_valid()) attributes = nb::getattr(object, dict.get());
                       set_item(attributes, name, value);
                     });
  if (!has_slots) return;
  for_each_attribute(PyTuple_GET_ITEM(state.ptr(), 1), [&](nb::handle name, nb::handle value) {
    check_status(running([&] { return PyObject_SetAttr(object.ptr(), name.ptr(), value.ptr()); }));
  });
}

void append_all(nb::handle object, const nb::list& items) {
  static Name method{"extend"};
  if (items.empty()) return;
  if (const nb::object extend = attribute_of(object, method); extend.is_valid()) {
    call_python(extend, items);
    return;
  }
  const nb::object append = object.attr("append");
  for (const nb::handle each : items) call_python(append, each);
}

}  // namespace

class Decoder::Reader {
 public:
  Reader(Decoder& decoder, const pool::Message& message, Objects& objects, bool is_piece)
      : decoder_(decoder),
        rest_(message.body),
        attachments_(message.attachments),
        objects_(objects),
        is_piece_(is_piece) {}

  nb::object read() {
    const Tag tag = take<Tag>();
    if (tag == Tag::integer) return checked(PyLong_FromLongLong(take<std::int64_t>()));
    if (tag == Tag::real) return checked(PyFloat_FromDouble(take<double>()));
    if (tag < Tag::numbered) return read_other(tag);
    objects_.all.emplace_back();
    return read_numbered(tag, objects_.all.size() - 1);
  }

 private:
  template <class T>
  T take() {
    return pool::take<T>(rest_);
  }
  std::string_view take_string() { return pool::take(rest_, take<std::uint32_t>()); }

  nb::object read_other(Tag tag) {
    switch (tag) {
      case Tag::yes:
      case Tag::no:
        return nb::bool_(tag == Tag::yes);
      case Tag::long_integer:
        return checked(PyLong_FromUnicodeObject(read().ptr(), 16));
      case Tag::text:
        return text_from(take_string());
      case Tag::bytes:
        return bytes_from(take_string());
      case Tag::common_text:
      case Tag::common_bytes:
        return common_string(pool::take(rest_, take<std::uint8_t>()), tag == Tag::common_text);
      case Tag::tuple:
        return read_tuple();
      case Tag::again: {
        const auto number = take<std::uint32_t>();
        return read_numbered(take<Tag>(), number);
      }
      case Tag::earlier:
        return objects_.all[take<std::uint32_t>()];
      case Tag::repeated:
        objects_.has_repeats = true;
        return decoder_.repeated_at(take<RepeatedPlace>());
      default:
        return nb::none();
    }
  }

  nb::object read_numbered(Tag tag, std::size_t number) {
    switch (tag) {
      case Tag::numbered:
        return made(number, read());
      case Tag::list:
        return read_list(made_container(number, nb::list()));
      case Tag::dict:
        return read_pairs(made_container(number, nb::dict()));
      case Tag::set:
        return read_set(made_container(number, nb::set()));
      case Tag::frozenset:
        return made(number, read_set(checked(PyFrozenSet_New(nullptr))));
      case Tag::scalar:
        return made(number, read_scalar(rest_));
      case Tag::constant:
        return made(number, decoder_.constant_of(read()));
      case Tag::instance:
        return read_instance(number);
      default:
        objects_.has_others = true;
        return tag < Tag::new_object ? made(number, read_data(tag)) : read_reduced(tag, number);
    }
  }

  // If it was made again meanwhile, that is the one which others hold.
  nb::object made(std::size_t number, nb::object object) {
    nb::object& place = objects_.all[number];
    if (!place.is_valid()) place = std::move(object);
    return place;
  }

  nb::object made_container(std::size_t number, nb::object container) {
    if (is_piece_) objects_.containers.push_back(container);
    return made(number, std::move(container));
  }

  nb::object read_tuple() {
    const auto count = take<std::uint32_t>();
    nb::object tuple = checked(PyTuple_New(count));
    for (std::uint32_t at = 0; at < count; ++at) {
      PyTuple_SET_ITEM(tuple.ptr(), at, read().release().ptr());
    }
    return tuple;
  }

  nb::object read_list(nb::object list) {
    for (auto count = take<std::uint32_t>(); count > 0; --count) {
      check_status(PyList_Append(list.ptr(), read().ptr()));
    }
    return list;
  }

  nb::object read_pairs(nb::object mapping) {
    for (auto count = take<std::uint32_t>(); count > 0; --count) {
      const nb::object key = read();
      set_item(mapping, key, read());
    }
    return mapping;
  }

  nb::object read_set(nb::object set) {
    for (auto count = take<std::uint32_t>(); count > 0; --count) {
      const nb::object member = read();
      check_status(running([&] { return PySet_Add(set.ptr(), member.ptr()); }));
    }
    return set;
  }

  nb::object read_data(Tag tag) {
    if (tag == Tag::array) return read_array(rest_, [&] { return read(); });
    if (tag == Tag::bytearray) {
      const std::string_view bytes = take_string();
      return nb::bytearray(bytes.data(), bytes.size());
    }
    const bool is_read_only = take<bool>();
    const pool::MappedBlob& buffer = attachments_[take<std::uint32_t>()];
    nb::object bytes = to_byte_array(buffer.memory, buffer.size);
    if (!is_read_only) return bytes;
    return checked(PyMemoryView_FromObject(bytes.ptr())).attr("toreadonly")();
  }

  nb::object read_instance(std::size_t number) {
    nb::object object = made_container(number, make_object(read(), nb::tuple()));
    auto count = take<std::uint32_t>();
    if (count == 0) return object;
    const nb::object attributes = checked(PyObject_GenericGetDict(object.ptr(), nullptr));
    for (; count > 0; --count) {
      const nb::object name = interned(read());
      check_status(PyDict_SetItem(attributes.ptr(), name.ptr(), read().ptr()));
    }
    return object;
  }

  nb::object read_reduced(Tag tag, std::size_t number) {
    const nb::object maker = read();
    const nb::object arguments = read();
    const auto call = [&] { return PyObject_Call(maker.ptr(), arguments.ptr(), nullptr); };
    nb::object object = made(
        number, tag == Tag::new_object ? make_object(maker, arguments) : checked(running(call)));
    const auto extras = take<std::uint8_t>();
    if ((extras & with_items) != 0) append_all(object, nb::borrow<nb::list>(read_list(nb::list())));
    if ((extras & with_pairs) != 0) read_pairs(object);
    if ((extras & with_setter) != 0) {
      const nb::object setter = read();
      call_python(setter, object, read());
    } else if ((extras & with_state) != 0) {
      set_state(object, read());
    }
    return object;
  }

  Decoder& decoder_;
  std::string_view rest_;
  std::span<const pool::MappedBlob> attachments_;
  Objects& objects_;
  bool is_piece_;
};

nb::object Decoder::decode(const pool::Message& message) {
  std::string_view body = message.body;
  const Tag tag = pool::take<Tag>(body);
  if (tag == Tag::integer) return checked(PyLong_FromLongLong(pool::take<std::int64_t>(body)));
  if (tag == Tag::common_text) return common_string(body.substr(1), true);
  if (tag == Tag::constant && pool::take<Tag>(body) == Tag::common_bytes) {
    return constant_of(common_string(body.substr(1), false));
  }
  return tag == Tag::pickle ? unpickle(message) : read(message);
}

[[gnu::noinline]] nb::object Decoder::read(const pool::Message& message) {
  Objects objects{.all = std::move(spare_), .containers = {}};
  nb::object value = Reader(*this, message, objects, false).read();
  objects.all.clear();
  spare_ = std::move(objects.all);
  return value;
}

[[gnu::noinline]] nb::object Decoder::constant_of(nb::handle pickled) {
  if (!constants_.is_valid() || std::cmp_greater(PyDict_GET_SIZE(constants_.ptr()), most_constants))
    constants_ = nb::dict();
  if (PyObject* known = PyDict_GetItemWithError(constants_.ptr(), pickled.ptr()))
    return nb::borrow(known);
  static LazyImport loads{"pickle", "loads"};
  nb::object constant = call_python(loads.get(), pickled);
  constants_[pickled] = constant;
  return constant;
}

nb::object Decoder::repeated_at(const RepeatedPlace& place) {
  auto found = pieces_.find(place.piece);
  if (found == pieces_.end()) {
    const pool::MappedBlob stored =
        worker_->open_stored({place.offset * pool::large_bytes, place.size});
    std::string_view wire = pool::text_of(stored);
    std::vector<pool::MappedBlob> buffers;
    Piece piece;
    Reader(*this, worker_->open(pool::MessageReader(wire), buffers), piece.objects, true).read();
    if (!piece.objects.has_others) piece.snapshot.emplace(piece.objects.containers);
    found = pieces_.emplace(place.piece, std::move(piece)).first;
  }
  found->second.was_used = true;
  return found->second.objects.all[place.object];
}

// A piece refers only to earlier ones, and must go with them.
[[gnu::noinline]] void Decoder::renew_repeats() {
  bool has_dropped = false;
  for (auto each = pieces_.begin(); each != pieces_.end();) {
    Piece& piece = each->second;
    const bool stays = std::exchange(piece.was_used, false) && piece.snapshot &&
                       !(has_dropped && piece.objects.has_repeats) &&
                       piece.snapshot->matches(piece.objects.containers);
    has_dropped = has_dropped || !stays;
    each = stays ? std::next(each) : pieces_.erase(each);
  }
}

}  // namespace shoal::python
