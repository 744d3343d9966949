// Whatever a stray connection says, only a whole greeting counts, and the real guest gets its file.
#include <shoal/error.h>

#include <future>

#include "comm/shm/fd_exchange.h"
#include "fuzz.h"
#include "os/memory.h"
#include "os/self.h"
#include "os/socket.h"

namespace shoal::test {
namespace {

constexpr auto no_watch = [](os::Seconds /*waited*/) {};

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

void greet_a_host(std::string_view greeting, const os::Fd& file) {
  const std::string name = comm::name_from(os::random_bits());
  os::Fd listener = os::listen_on(name);
  const os::Fd stray = os::connect_to(name);
  os::send_packet(stray, bytes_of(greeting), file);
  const bool looks_real = greeting.size() == 32 && greeting.starts_with({"shoal!\n\0", 8});
  std::future<os::Fd> guest;
  if (!looks_real) guest = std::async([&] { return comm::fetch(name, 1, 2, no_watch); });
  const auto admit = [&](const comm::Guest& who) {
    require(looks_real || who.pid == os::process_id());
    return std::optional<std::string>();
  };
  const auto refusal = comm::hand_out(std::move(listener), file, 1, admit, no_watch);
  require(looks_real || (!refusal && guest.get()));
}

void answer_a_guest(std::string_view answer) {
  const std::string name = comm::name_from(os::random_bits());
  os::Fd listener = os::listen_on(name);
  auto guest = std::async([&] { return comm::fetch(name, 1, 2, no_watch); });
  os::readable(std::array{listener.get()}, os::forever);
  const os::Fd connection = os::accept_from(listener);
  listener = {};
  os::send_packet(connection, bytes_of(answer));
  try {
    require(!guest.get());
  } catch (const Error& error) {
    require(std::string_view(error.what()).size() < 1024);
  }
}

}  // namespace

void try_input(std::string_view input) {
  static const os::Fd file = os::create_memory_file("test", 1);
  greet_a_host(input, file);
  if (!input.empty()) answer_a_guest(input);
}

}  // namespace shoal::test
