// The memory behind a pool's arrays and tensors, which Python knows by its address.
#include <nanobind/stl/tuple.h>
#include <shoal/error.h>

#include <tuple>

#include "bindings/module.h"
#include "os/rounding.h"
#include "os/shared_memory.h"

namespace shoal::python {
namespace {

using MemoryName = std::tuple<std::uint64_t, std::uint64_t, std::int32_t, std::int32_t>;

std::shared_ptr<os::SharedMemory> shared_memory_at(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto memory = os::SharedMemory::containing(reinterpret_cast<const void*>(address));
  if (!memory) throw Error("there is no shared array at this address");
  return memory;
}

}  // namespace

void bind_shared_array(nb::module_& module) {
  module.def("prefer_huge_pages", [](std::uintptr_t address, std::size_t bytes) {
    if (bytes < 2 * os::huge_page_bytes) return;
    const std::uintptr_t first = os::round_up(address, os::page_size());
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    os::prefer_huge_pages(reinterpret_cast<void*>(first), address + bytes - first);
  });
  module.def("name_shared_bytes", [](std::uintptr_t address) {
    const auto name = shared_memory_at(address)->name();
    return MemoryName{name.inode, name.size, name.pid, name.fd};
  });
  module.def("replace_shared_bytes", [](std::uintptr_t address, const MemoryName& name) {
    const auto [inode, size, pid, fd] = name;
    return shared_memory_at(address)->replace_with({inode, size, pid, fd});
  });
}

}  // namespace shoal::python
