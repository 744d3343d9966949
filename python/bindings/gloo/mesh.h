#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bindings/module.h"

// The few calls that shoal needs of the Gloo inside PyTorch. That has no headers, and shoal is
// built without it, so they are looked up by their linker names, which spell out the arguments'
// types. Gloo's errors are std::exception.
namespace shoal::python::gloo {

/// The connections of a ProcessGroupGloo, which must not be used otherwise.
class Mesh {
 public:
  /// Needs the GIL. Throws Error if this PyTorch, or its choice of transport, is of no use.
  explicit Mesh(nb::handle process_group);

  /// Closes all connections, after what has been written to them. Pending transfers fail.
  void close() const;

 private:
  friend class Buffer;
  std::shared_ptr<void> context_;
};

/// Memory for one transfer at a time. Once this is destroyed, Gloo no longer touches it.
class Buffer {
 public:
  Buffer(const Mesh& mesh, std::span<const std::byte> memory);

  void send(int rank, std::uint64_t tag) const;
  void receive(int rank, std::uint64_t tag) const;
  void receive_from_any(const std::vector<int>& ranks, std::uint64_t tag) const;

  /// These wait without end, unless interrupt() has been called.
  [[nodiscard]] bool wait_for_send() const;
  /// Returns the sender.
  [[nodiscard]] std::optional<int> wait_for_receive() const;
  void interrupt() const;

  struct Destroy {
    void operator()(void* buffer) const;
  };

 private:
  friend class Mesh;
  std::unique_ptr<void, Destroy> buffer_;
  std::size_t bytes_;
};

}  // namespace shoal::python::gloo
