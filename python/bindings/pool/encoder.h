#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "bindings/pool/repeats.h"

namespace shoal::python {

/// Writes the items or the results of one job, in the format of format.h.
class Encoder {
 public:
  /// `pickler` is one of shoal._pool.values.pickling. Only the parent can have `repeats`.
  Encoder(nb::handle pickler, Sender sender, std::optional<Repeats::Options> repeats = {});

  /// Writes `value` as the writer's current message. Returns whether that may have taken a while.
  bool encode(nb::handle value, pool::MessageWriter& writer) {
    return !write_number(value.ptr(), writer.body()) && encode_object(value, writer);
  }

 private:
  /// How the instances of a class are written, as in shoal._pool.values.encoding.
  enum class Way : std::uint8_t {
    plain,
    reduce,
    pickler,
    definition,
    immutable,
    array,
    scalar,
    buffer
  };
  enum class Pass : std::uint8_t { first, piece, second };
  struct KnownClass {
    Way way;
    nb::object last{};  ///< Of its immutable instances.
  };

  /// Also for None.
  static bool write_number(PyObject* value, pool::Bytes& bytes) {
    if (PyLong_CheckExact(value)) {
      int overflow = 0;
      const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      if (overflow == 0) bytes.put(Tag::integer, number);
      return overflow == 0;
    }
    if (PyFloat_CheckExact(value)) {
      bytes.put(Tag::real, PyFloat_AS_DOUBLE(value));
      return true;
    }
    if (value == Py_None) bytes.put(Tag::none);
    return value == Py_None;
  }

  bool encode_object(nb::handle value, pool::MessageWriter& writer);
  void write_item(nb::handle value, pool::MessageWriter& writer);
  void write_piece(Repeats& repeats, const pool::MessageWriter& items);
  void begin_message(pool::MessageWriter& writer, Pass pass);

  void write(PyObject* value) {
    if (!write_number(value, *body_)) write_other(value);
  }
  void write_other(PyObject* value);
  void write_string(PyObject* value);
  void write_characters(PyObject* value);
  void write_tuple(PyObject* tuple);
  void write_numbered(PyObject* value);
  bool write_reference(PyObject* value);
  void write_built_in_or_instance(PyObject* value, std::uint32_t number);
  void write_list(PyObject* list);
  void write_pairs(PyObject* dict);
  void write_iterable(PyObject* iterable, bool as_pairs);
  void write_instance(PyObject* value, std::uint32_t number);
  bool write_plain(PyObject* value, std::uint32_t number);
  bool write_constant(PyObject* value);
  bool write_known_constant(PyObject* value, pool::Bytes& bytes) const;
  void write_by_pickler(PyObject* value, std::uint32_t number);
  void write_reduced(PyObject* value, nb::handle reduced, std::uint32_t number);
  void write_buffer(PyObject* value);
  std::uint32_t class_of(PyObject* value);
  void put_count(Py_ssize_t count);

  nb::object pickler_;
  Sender sender_;
  std::optional<Repeats> repeats_;
  IdentityMap classes_;
  std::vector<KnownClass> known_classes_;
  IdentityMap constants_;
  std::vector<nb::object> pickles_;  ///< Of each constant, or None if it is none after all.
  int deepest_;

  // Of the current item. A handle is something that only one process may open, such as a pipe's
  // end.
  std::uint64_t handles_ = 0;  ///< Grows whenever one is written.
  IdentityMap handle_owners_;
  std::vector<nb::object> reduced_handles_;

  // Of the current message.
  pool::MessageWriter* writer_ = nullptr;
  pool::Bytes* body_ = nullptr;
  Pass pass_ = Pass::first;
  std::vector<nb::object> due_;  ///< Repeats that the first pass has left out, for a piece.
  IdentityMap objects_;
  std::vector<char> is_made_;  ///< Whether the reader has each object, at this point.
  std::set<std::uint32_t> with_handle_;
  std::uint32_t attachments_ = 0;
  std::uint32_t common_strings_ = 0;
  std::uint64_t attached_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace shoal::python
