#include "bindings/gloo/mesh.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <string>
#include <typeinfo>

#include "os/libraries.h"

namespace shoal::python::gloo {
namespace {

using std::chrono::milliseconds;

// The core has the deadlines. One of Gloo's own would close every connection when it passes.
constexpr std::chrono::hours no_deadline{24 * 36500};

// pybind11 hands out an object's address only for the standard library that it was built with.
#if _GLIBCXX_USE_CXX11_ABI
constexpr const char* platform_abi = "system_libstdcpp_gxx_abi_1xxx_use_cxx11_abi_1";
#else
constexpr const char* platform_abi = "other";
#endif

[[noreturn]] void refuse_pytorch(std::string_view reason) {
  throw Error(fmt::format(
      "shoal cannot use this PyTorch's Gloo between nodes: {}. Releases 2.13 and 2.14 work, with "
      "Gloo's TCP transport.",
      reason));
}

template <class Signature>
Signature* find_in_pytorch(const std::string& name) {
  auto* found = os::Library::loaded("libtorch_cpu.so").function<Signature>(name.c_str());
  if (found == nullptr) refuse_pytorch("it lacks " + name);
  return found;
}

template <class Signature>
Signature* find_method(const char* name) {
  return find_in_pytorch<Signature>(std::string("_ZN4gloo9transport3tcp13UnboundBuffer") + name);
}

// A method takes its object as a first argument.
struct Symbols {
  using Transfer = void(void*, int, std::uint64_t, std::size_t, std::size_t);
  using TransferFromAny = void(void*, std::vector<int>, std::uint64_t, std::size_t, std::size_t);
  using Wait = bool(void*, int*, milliseconds);
  using Plain = void(void*);
  using ContextOf = std::shared_ptr<void>(void*, unsigned);
  using Create = std::unique_ptr<void, Buffer::Destroy>(void*, void*, std::size_t);

  const void* group_type = find_in_pytorch<const char>("_ZTIN4c10d16ProcessGroupGlooE");
  const void* buffer_type = find_in_pytorch<const char>("_ZTIN4gloo9transport3tcp13UnboundBufferE");
  ContextOf* context_of = find_in_pytorch<ContextOf>("_ZN4c10d16ProcessGroupGloo10getContextEj");
  Create* create = find_in_pytorch<Create>("_ZN4gloo7Context19createUnboundBufferEPvm");
  Plain* destroy = find_method<Plain>("D0Ev");
  Transfer* send = find_method<Transfer>("4sendEimmm");
  Transfer* receive = find_method<Transfer>("4recvEimmm");
  TransferFromAny* receive_from_any = find_method<TransferFromAny>("4recvESt6vectorIiSaIiEEmmm");
  Wait* wait_for_send =
      find_method<Wait>("8waitSendEPiNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE");
  Wait* wait_for_receive =
      find_method<Wait>("8waitRecvEPiNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE");
  Plain* interrupt_send = find_method<Plain>("13abortWaitSendEv");
  Plain* interrupt_receive = find_method<Plain>("13abortWaitRecvEv");
};

const Symbols& symbols() {
  static const Symbols found;
  return found;
}

// In the Itanium ABI, an object starts with its table of methods, and its type stands before that.
const void* dynamic_type_of(void* object) {
  return (*static_cast<const void* const**>(object))[-1];
}

}  // namespace

Mesh::Mesh(nb::handle process_group) {
  const nb::capsule type(symbols().group_type, typeid(std::type_info).name());
  const nb::object address = process_group.attr("_pybind11_conduit_v1_")(
      nb::bytes(platform_abi), type, nb::bytes("raw_pointer_ephemeral"));
  if (address.is_none()) refuse_pytorch("it was built with another C++ library");
  context_ = symbols().context_of(nb::borrow<nb::capsule>(address).data(), 0);
  Buffer sample(*this, {});
  if (dynamic_type_of(sample.buffer_.get()) == symbols().buffer_type) return;
  [[maybe_unused]] const void* leaked = sample.buffer_.release();  // Its destructor is not known.
  refuse_pytorch("GLOO_DEVICE_TRANSPORT names another transport");
}

// Gloo's own call for this discards what is still on its way. A wait that times out does not.
void Mesh::close() const {
  try {
    symbols().wait_for_receive(Buffer(*this, {}).buffer_.get(), nullptr, milliseconds(1));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is the timeout.
  }
}

Buffer::Buffer(const Mesh& mesh, std::span<const std::byte> memory)
    : buffer_(symbols().create(mesh.context_.get(), const_cast<std::byte*>(memory.data()),
                               memory.size())),
      bytes_(memory.size()) {}

void Buffer::Destroy::operator()(void* buffer) const { symbols().destroy(buffer); }

void Buffer::send(int rank, std::uint64_t tag) const {
  symbols().send(buffer_.get(), rank, tag, 0, bytes_);
}

void Buffer::receive(int rank, std::uint64_t tag) const {
  symbols().receive(buffer_.get(), rank, tag, 0, bytes_);
}

void Buffer::receive_from_any(const std::vector<int>& ranks, std::uint64_t tag) const {
  symbols().receive_from_any(buffer_.get(), ranks, tag, 0, bytes_);
}

bool Buffer::wait_for_send() const {
  return symbols().wait_for_send(buffer_.get(), nullptr, no_deadline);
}

std::optional<int> Buffer::wait_for_receive() const {
  int sender = 0;
  if (!symbols().wait_for_receive(buffer_.get(), &sender, no_deadline)) return std::nullopt;
  return sender;
}

void Buffer::interrupt() const {
  symbols().interrupt_send(buffer_.get());
  symbols().interrupt_receive(buffer_.get());
}

}  // namespace shoal::python::gloo
