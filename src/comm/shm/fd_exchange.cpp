#include "comm/shm/fd_exchange.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <vector>

#include "comm/shm/layout.h"
#include "os/limits.h"
#include "os/self.h"
#include "os/socket.h"
#include "os/wait.h"

namespace shoal::comm {
namespace {

constexpr std::uint64_t hello_magic = 0x0a216c616f6873;  // "shoal!\n"

// Every version of shoal must keep this layout, so that it can tell another version apart.
struct Hello {
  std::uint64_t magic = hello_magic;
  std::uint32_t version = layout_version;
  Guest guest{};
  std::uint64_t pid_namespace = 0;
};
static_assert(sizeof(Hello) == 32);

// The answer is one of these bytes. A refusal is followed by its reason.
constexpr char welcome = '+';
constexpr char refused = '-';

std::optional<std::string> judge(const Hello& hello, Admit admit) {
  if (hello.version != layout_version) {
    return fmt::format("rank {} runs a different version of shoal.", hello.guest.rank);
  }
  if (hello.pid_namespace != os::pid_namespace()) {
    return fmt::format(
        "rank {} is in another PID namespace, where its death would go unnoticed. Run the ranks "
        "of one machine in one container, or let their containers share the namespace.",
        hello.guest.rank);
  }
  return admit(hello.guest);
}

struct Visit {
  bool over = true;
  bool admitted = false;
  std::optional<std::string> refusal{};
};

Visit serve(const os::Fd& connection, const os::Fd& file, Admit admit) {
  Hello hello;
  const auto packet = os::receive_packet(connection, std::as_writable_bytes(std::span(&hello, 1)));
  if (!packet) return {.over = false};
  if (packet->length != sizeof(hello) || hello.magic != hello_magic) return {};
  if (auto refusal = judge(hello, admit)) {
    const std::string answer = refused + *refusal;
    os::send_packet(connection, std::as_bytes(std::span(answer)));
    return {.refusal = std::move(refusal)};
  }
  // A guest that has died by now counts too. The group's next wait names it.
  os::send_packet(connection, std::as_bytes(std::span(&welcome, 1)), file);
  return {.admitted = true};
}

os::Fd wait_for_host(std::string_view name, os::Checks& checks, Watch watch) {
  for (os::Seconds pause{100e-6};; pause = std::min(2 * pause, os::Seconds(5e-3))) {
    if (os::Fd connection = os::connect_to(name)) return connection;
    if (const auto waited = checks.due()) watch(*waited);
    os::sleep_for(pause);
  }
}

// Returns no descriptor if the host has hung up.
os::Fd ask(const os::Fd& host, const Hello& hello, os::Checks& checks, Watch watch) {
  if (!os::send_packet(host, std::as_bytes(std::span(&hello, 1)))) return {};
  std::array<char, 1024> answer{};
  const auto room = std::as_writable_bytes(std::span(answer).first(answer.size() - 1));
  for (;;) {
    if (auto packet = os::receive_packet(host, room)) {
      if (answer[0] == refused) throw MismatchError(&answer[1]);
      if (answer[0] == welcome && !packet->attachment) {
        os::throw_errno("receive shared memory", EMFILE);
      }
      return std::move(packet->attachment);
    }
    os::readable(std::array{host.get()}, checks.time_to_next());
    if (const auto waited = checks.due()) watch(*waited);
  }
}

}  // namespace

std::optional<std::string> hand_out(os::Fd listener, const os::Fd& file, int guests, Admit admit,
                                    Watch watch) {
  os::Checks checks;
  std::vector<os::Fd> connections;
  // Watching the members may take three quarters of the descriptors.
  const std::uint64_t most_silent = os::limit_on(os::Resource::open_files).soft.value_or(4096) / 8;
  while (guests > 0) {
    std::vector<int> fds{listener.get()};
    for (const os::Fd& connection : connections) fds.push_back(connection.get());
    os::readable(fds, checks.time_to_next());
    if (os::Fd connection = os::accept_from(listener)) connections.push_back(std::move(connection));
    for (os::Fd& connection : connections) {
      Visit visit = serve(connection, file, admit);
      if (visit.refusal) return std::move(visit.refusal);
      if (visit.admitted) --guests;
      if (visit.over) connection = {};
    }
    std::erase_if(connections, [](const os::Fd& connection) { return !connection; });
    if (connections.size() > most_silent) connections.erase(connections.begin());
    if (const auto waited = checks.due(); waited && guests > 0) watch(*waited);
  }
  return std::nullopt;
}

os::Fd fetch(std::string_view name, int rank, int size, Watch watch) {
  os::Checks checks;
  const Hello hello{.guest = {rank, size, os::process_id()}, .pid_namespace = os::pid_namespace()};
  // A host that hangs up and still listens has taken this guest for a silent stray.
  for (os::Fd host = wait_for_host(name, checks, watch); host; host = os::connect_to(name)) {
    if (os::Fd file = ask(host, hello, checks, watch)) return file;
    if (const auto waited = checks.due()) watch(*waited);
  }
  return {};
}

std::string name_from(std::uint64_t nonce) { return fmt::format("{:016x}", nonce); }

}  // namespace shoal::comm
