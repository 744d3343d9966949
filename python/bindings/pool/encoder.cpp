#include "bindings/pool/encoder.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <limits>
#include <string_view>

#include "bindings/pool/calling.h"
#include "bindings/pool/numpy_values.h"
#include "bindings/pool/pickled.h"

namespace shoal::python {
namespace {

// The reader recurses as well, perhaps on a small stack.
constexpr int deepest = 4000;
// Further short strings of a message are numbered, so that each is made only once.
constexpr std::uint32_t most_common_strings = 256;
constexpr std::size_t longest_common_text = 40;
constexpr std::size_t longest_common_bytes = 255;

// The value is too deep or too long, has changed meanwhile, or its class breaks the protocol.
struct LeftToPickle : std::exception {};

bool is_short(PyObject* string) {
  const std::string_view narrow = narrow_characters(string);
  return narrow.data() != nullptr && narrow.size() <= longest_common_text;
}

void write_common(PyObject* string, pool::Bytes& bytes) {
  const std::string_view narrow = narrow_characters(string);
  bytes.put(PyUnicode_CheckExact(string) ? Tag::common_text : Tag::common_bytes,
            static_cast<std::uint8_t>(narrow.size()));
  bytes.append(narrow);
}

// An attribute such as `__getstate__` would change how the instance is pickled.
bool has_ordinary_names(PyObject* attributes) {
  PyObject* name = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(attributes, &at, &name, nullptr) != 0;) {
    if (!PyUnicode_CheckExact(name) || narrow_characters(name).starts_with("__")) return false;
  }
  return true;
}

bool write_short_constant(PyObject* pickled, pool::Bytes& bytes) {
  if (pickled == Py_None || view_of_bytes(pickled).size() > longest_common_bytes) return false;
  bytes.put(Tag::constant);
  write_common(pickled, bytes);
  return true;
}

nb::object reduce_itself(PyObject* value) {
  static Name method{"__reduce_ex__"};
  PyObject* name = method.get().ptr();
  const nb::int_ protocol(5);
  return checked(running([&] { return PyObject_CallMethodOneArg(value, name, protocol.ptr()); }));
}

}  // namespace

Encoder::Encoder(nb::handle pickler, Sender sender, std::optional<Repeats::Options> repeats)
    : pickler_(nb::borrow(pickler)),
      sender_(sender),
      repeats_(repeats),
      deepest_(std::min(deepest, Py_GetRecursionLimit())) {}

[[gnu::noinline]] bool Encoder::encode_object(nb::handle value, pool::MessageWriter& writer) {
  if (PyUnicode_CheckExact(value.ptr()) && is_short(value.ptr())) {
    write_common(value.ptr(), writer.body());
    return false;
  }
  if (write_known_constant(value.ptr(), writer.body())) return false;
  bool is_written = false;
  try {
    write_item(value, writer);
    is_written = true;
  } catch (const LeftToPickle&) {
    is_written = false;
  } catch (const nb::python_error& error) {
    if (is_interruption(error)) throw;
  }
  objects_.clear();
  due_.clear();
  handle_owners_.clear();
  reduced_handles_.clear();
  if (repeats_) repeats_->end_item();
  if (classes_.size() + constants_.size() > most_constants) {
    classes_.clear();
    known_classes_.clear();
    constants_.clear();
    pickles_.clear();
  }
  if (!is_written) pickle(value, pickler_.attr("dumps"), writer, sender_);
  return true;
}

// A new piece may hold what the item has written before it, so the item is then written anew.
void Encoder::write_item(nb::handle value, pool::MessageWriter& writer) {
  due_.clear();
  begin_message(writer, Pass::first);
  write(value.ptr());
  if (!repeats_ || due_.empty()) return;
  writer.restart_message();
  write_piece(*repeats_, writer);
  begin_message(writer, Pass::second);
  write(value.ptr());
}

void Encoder::write_piece(Repeats& repeats, const pool::MessageWriter& items) {
  pool::MessageWriter writer(items.store());
  begin_message(writer, Pass::piece);
  repeats.begin_piece(due_);
  const std::uint64_t handles = handles_;
  body_->put(Tag::tuple, static_cast<std::uint32_t>(due_.size()));
  for (const nb::object& each : due_) write(each.ptr());
  if (handles != handles_) return;  // Only one item may open it.
  writer.finish_message();
  repeats.add(writer, objects_.objects());
}

void Encoder::begin_message(pool::MessageWriter& writer, Pass pass) {
  writer_ = &writer;
  body_ = &writer.body();
  pass_ = pass;
  objects_.clear();
  is_made_.clear();
  with_handle_.clear();
  attachments_ = common_strings_ = 0;
  depth_ = 0;
}

void Encoder::put_count(Py_ssize_t count) {
  if (count > std::numeric_limits<std::uint32_t>::max()) throw LeftToPickle();
  body_->put(static_cast<std::uint32_t>(count));
}

// A string or a tuple with one reference is not met again, and would be equal if it were.
void Encoder::write_other(PyObject* value) {
  if (PyUnicode_CheckExact(value) || PyBytes_CheckExact(value)) return write_string(value);
  if (PyBool_Check(value)) return body_->put(value == Py_True ? Tag::yes : Tag::no);
  if (PyLong_CheckExact(value)) {
    body_->put(Tag::long_integer);
    return write_characters(checked(PyNumber_ToBase(value, 16)).ptr());
  }
  if (++depth_ > deepest_) throw LeftToPickle();
  if (PyTuple_CheckExact(value) && (Py_REFCNT(value) == 1 || PyTuple_GET_SIZE(value) == 0)) {
    write_tuple(nb::borrow(value).ptr());
  } else {
    write_numbered(value);
  }
  --depth_;
}

void Encoder::write_string(PyObject* value) {
  if (Py_REFCNT(value) == 1) return write_characters(value);
  if (!is_short(value) || ++common_strings_ > most_common_strings) return write_numbered(value);
  write_common(value, *body_);
}

void Encoder::write_characters(PyObject* value) {
  const bool is_text = PyUnicode_CheckExact(value);
  std::string_view characters = narrow_characters(value);
  nb::object encoded;
  if (is_text && characters.empty()) {
    encoded = checked(PyUnicode_AsEncodedString(value, "utf-8", "surrogatepass"));
    characters = view_of_bytes(encoded.ptr());
  }
  body_->put(is_text ? Tag::text : Tag::bytes);
  put_count(static_cast<Py_ssize_t>(characters.size()));
  body_->append(characters);
}

void Encoder::write_tuple(PyObject* tuple) {
  body_->put(Tag::tuple);
  put_count(PyTuple_GET_SIZE(tuple));
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(tuple); ++at) write(PyTuple_GET_ITEM(tuple, at));
}

void Encoder::write_numbered(PyObject* value) {
  if (write_reference(value)) return;
  Repeats* repeats =
      repeats_ && pass_ != Pass::piece && Py_REFCNT(value) > 1 ? &*repeats_ : nullptr;
  const nb::object kept = nb::borrow(value);
  if (repeats != nullptr && pass_ == Pass::first && repeats->is_due(value))
    return due_.push_back(kept);
  const std::size_t start = body_->size();
  const std::uint64_t attached = attached_bytes_;
  const std::uint64_t handles = handles_;
  const std::uint32_t number = objects_.add(value);
  is_made_.push_back(0);
  write_built_in_or_instance(value, number);
  is_made_[number] = 1;
  if (handles != handles_) {
    with_handle_.insert(number);
    return;
  }
  if (repeats != nullptr && static_cast<Tag>(body_->data()[start]) != Tag::constant) {
    repeats->note(value, body_->size() - start + attached_bytes_ - attached);
  }
}

bool Encoder::write_reference(PyObject* value) {
  if (const auto number = objects_.find(value)) {
    if (with_handle_.contains(*number)) ++handles_;
    const bool is_made = is_made_[*number] != 0;
    body_->put(is_made ? Tag::earlier : Tag::again, *number);
    // A list or the like has led back to it, and is referred to this time.
    if (!is_made) write_built_in_or_instance(value, *number);
    is_made_[*number] = 1;
    return true;
  }
  const auto place = repeats_ ? repeats_->find(value, *writer_) : std::nullopt;
  if (place) body_->put(Tag::repeated, *place);
  return place.has_value();
}

void Encoder::write_built_in_or_instance(PyObject* value, std::uint32_t number) {
  if (PyDict_CheckExact(value)) {
    is_made_[number] = 1;
    body_->put(Tag::dict);
    write_pairs(value);
  } else if (PyList_CheckExact(value)) {
    is_made_[number] = 1;
    write_list(value);
  } else if (PyTuple_CheckExact(value)) {
    body_->put(Tag::numbered);
    write_tuple(value);
  } else if (PyUnicode_CheckExact(value) || PyBytes_CheckExact(value)) {
    body_->put(Tag::numbered);
    write_characters(value);
  } else if (PyAnySet_CheckExact(value)) {
    is_made_[number] = PyFrozenSet_CheckExact(value) ? 0 : 1;
    body_->put(PyFrozenSet_CheckExact(value) ? Tag::frozenset : Tag::set);
    write_iterable(value, false);
  } else if (PyByteArray_CheckExact(value)) {
    body_->put(Tag::bytearray);
    put_count(PyByteArray_GET_SIZE(value));
    body_->append(
        {PyByteArray_AS_STRING(value), static_cast<std::size_t>(PyByteArray_GET_SIZE(value))});
  } else {
    write_instance(value, number);
  }
}

void Encoder::write_list(PyObject* list) {
  const Py_ssize_t count = PyList_GET_SIZE(list);
  body_->put(Tag::list);
  put_count(count);
  for (Py_ssize_t at = 0; at < count; ++at) {
    write(PyList_GET_ITEM(list, at));
    if (PyList_GET_SIZE(list) != count) throw LeftToPickle();
  }
}

void Encoder::write_pairs(PyObject* dict) {
  Py_ssize_t left = PyDict_GET_SIZE(dict);
  put_count(left);
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value) != 0; --left) {
    // Writing another key may run code that takes the value out of the dict.
    const bool is_simple = PyLong_CheckExact(key) || (PyUnicode_CheckExact(key) && is_short(key));
    const nb::object kept = is_simple ? nb::object() : nb::borrow(value);
    write(key);
    write(value);
  }
  if (left != 0) throw LeftToPickle();
}

void Encoder::write_iterable(PyObject* iterable, bool as_pairs) {
  const nb::object iterator = checked(running([&] { return PyObject_GetIter(iterable); }));
  const std::size_t start = body_->size();
  std::uint32_t count = 0;
  body_->put(count);
  for (nb::object each = next_of(iterator); each.is_valid(); each = next_of(iterator), ++count) {
    if (!as_pairs) {
      write(each.ptr());
      continue;
    }
    if (!PyTuple_Check(each.ptr()) || PyTuple_GET_SIZE(each.ptr()) != 2) throw LeftToPickle();
    write(PyTuple_GET_ITEM(each.ptr(), 0));
    write(PyTuple_GET_ITEM(each.ptr(), 1));
  }
  std::memcpy(body_->data() + start, &count, sizeof(count));
}

std::uint32_t Encoder::class_of(PyObject* value) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(value));
  if (const auto known = classes_.find(type)) return *known;
  static LazyImport way_of{"shoal._pool.values.encoding", "way_of"};
  const nb::object way = call_python(way_of.get(), pickler_, nb::handle(value));
  known_classes_.push_back({static_cast<Way>(nb::cast<std::uint8_t>(way))});
  return classes_.add(type);
}

void Encoder::write_instance(PyObject* value, std::uint32_t number) {
  const std::uint32_t kind = class_of(value);
  KnownClass& known = known_classes_[kind];
  switch (known.way) {
    case Way::plain:
      if (write_plain(value, number)) return;
      [[fallthrough]];
    case Way::reduce:
      return write_reduced(value, reduce_itself(value), number);
    case Way::immutable:
      // A constant costs more at first, so it must have shown that it recurs.
      if (!std::exchange(known.last, nb::borrow(value)).is(value) && !constants_.find(value)) break;
      [[fallthrough]];
    case Way::definition:
      if (write_constant(value)) return;
      break;
    case Way::array:
      if (!is_small_array(value, sender_)) break;
      body_->put(Tag::array);
      return write_array(value, *body_, [&](nb::handle dtype) { write(dtype.ptr()); });
    case Way::scalar:
      body_->put(Tag::scalar);
      return write_scalar(value, *body_);
    case Way::buffer:
      return write_buffer(value);
    default:
      if (constants_.find(value) && write_constant(value)) return;
  }
  write_by_pickler(value, number);
}

bool Encoder::write_plain(PyObject* value, std::uint32_t number) {
  const nb::object attributes = checked(PyObject_GenericGetDict(value, nullptr));
  if (!PyDict_CheckExact(attributes.ptr()) || !has_ordinary_names(attributes.ptr())) return false;
  body_->put(Tag::instance);
  write(reinterpret_cast<PyObject*>(Py_TYPE(value)));
  is_made_[number] = 1;
  write_pairs(attributes.ptr());
  return true;
}

bool Encoder::write_constant(PyObject* value) {
  auto known = constants_.find(value);
  if (!known) {
    pickles_.push_back(call_python(pickler_.attr("pickle_alone"), nb::handle(value)));
    known = constants_.add(value);
  }
  PyObject* pickled = pickles_[*known].ptr();
  if (pickled == Py_None) return false;
  if (write_short_constant(pickled, *body_)) return true;
  body_->put(Tag::constant);
  write_numbered(nb::borrow(pickled).ptr());
  return true;
}

bool Encoder::write_known_constant(PyObject* value, pool::Bytes& bytes) const {
  const auto known = constants_.find(value);
  return known && write_short_constant(pickles_[*known].ptr(), bytes);
}

void Encoder::write_by_pickler(PyObject* value, std::uint32_t number) {
  // Reducing a handle duplicates it, and a copy that nobody opens would keep a pipe from closing.
  if (const auto known = handle_owners_.find(value)) {
    ++handles_;
    return write_reduced(value, nb::object(reduced_handles_[*known]), number);
  }
  static Name method{"reduce"};
  const nb::object reduce = nb::getattr(pickler_, method.get());
  const auto found = nb::borrow<nb::tuple>(call_python(reduce, nb::handle(value)));
  if (found[1].is(Py_True)) {
    ++handles_;
    handle_owners_.add(value);
    reduced_handles_.emplace_back(found[0]);
  }
  write_reduced(value, found[0], number);
}

void Encoder::write_reduced(PyObject* value, nb::handle reduced, std::uint32_t number) {
  if (PyUnicode_Check(reduced.ptr()) && write_constant(value)) return;  // It goes by its name.
  const Py_ssize_t size = PyTuple_Check(reduced.ptr()) ? PyTuple_GET_SIZE(reduced.ptr()) : 0;
  if (size < 2 || size > 6) throw LeftToPickle();
  const auto part = [&](Py_ssize_t at) {
    return at < size ? PyTuple_GET_ITEM(reduced.ptr(), at) : Py_None;
  };
  if (!PyTuple_Check(part(1)) || PyCallable_Check(part(0)) == 0) throw LeftToPickle();
  static LazyImport new_object{"copyreg", "__newobj__"};
  const Py_ssize_t count = PyTuple_GET_SIZE(part(1));
  const bool is_new = part(0) == new_object.get().ptr() && count > 0 &&
                      PyTuple_GET_ITEM(part(1), 0) == reinterpret_cast<PyObject*>(Py_TYPE(value));
  body_->put(is_new ? Tag::new_object : Tag::reduced);
  write(is_new ? PyTuple_GET_ITEM(part(1), 0) : part(0));
  body_->put(Tag::tuple);
  put_count(is_new ? count - 1 : count);
  for (Py_ssize_t at = is_new ? 1 : 0; at < count; ++at) write(PyTuple_GET_ITEM(part(1), at));
  if (std::exchange(is_made_[number], 1) != 0) return body_->put(std::uint8_t{0});  // Meanwhile.
  const auto flag = [&](Py_ssize_t at, unsigned extra) { return part(at) != Py_None ? extra : 0U; };
  const unsigned state = part(2) != Py_None ? with_state | flag(5, with_setter) : 0U;
  body_->put(static_cast<std::uint8_t>(flag(3, with_items) | flag(4, with_pairs) | state));
  if (part(3) != Py_None) write_iterable(part(3), false);
  if (part(4) != Py_None) write_iterable(part(4), true);
  if ((state & with_setter) != 0) write(part(5));
  if (state != 0) write(part(2));
}

// As from pickle, a small buffer arrives as bytes or as a bytearray.
void Encoder::write_buffer(PyObject* value) {
  const nb::object view = nb::handle(value).attr("raw")();
  const bool is_read_only = PyMemoryView_GET_BUFFER(view.ptr())->readonly != 0;
  const std::span<const std::byte> bytes = bytes_in(view);
  if (!attach_if_shared(bytes, *writer_, sender_)) {
    if (bytes.size() < pool::large_bytes) {
      is_read_only ? body_->put(Tag::numbered, Tag::bytes) : body_->put(Tag::bytearray);
      put_count(static_cast<Py_ssize_t>(bytes.size()));
      return body_->append({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    }
    if (repeats_ && repeats_->are_items_settled()) {
      writer_->attach(repeats_->store(view, *writer_));
    } else {
      without_gil([&] { writer_->attach(bytes); });
    }
    attached_bytes_ += bytes.size();
  }
  body_->put(Tag::buffer, is_read_only, attachments_++);
}

}  // namespace shoal::python
