#include "trace/rescue.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "os/child.h"
#include "os/self.h"
#include "os/socket.h"
#include "trace/perfetto.h"

namespace shoal::trace {
namespace {

struct Note {
  int pid;
  Part part;
};

// Adds the chunk that each worker was last seen in, unless that has ended.
void add_unfinished(Recording& recording, const Recording& unfinished) {
  std::map<std::pair<int, int>, Event> latest;
  for (const Event& event : unfinished.events) latest[{event.node, event.owner}] = event;
  for (const Event& event : recording.events) {
    const auto found = latest.find({event.node, event.owner});
    if (event.kind != Kind::chunk || found == latest.end()) continue;
    if (event.end > std::midpoint(found->second.start, found->second.end)) latest.erase(found);
  }
  for (const auto& [worker, event] : latest) recording.events.push_back(event);
}

}  // namespace

os::FileKind trace_kind() { return {"a trace that shoal wrote", is_opening}; }

std::string opening_of(std::uint64_t id, std::uint64_t round) {
  return opening(fmt::format("{:016x}-{:016x}", id, round));
}

void write_part(os::OutputFile& file, const Part& part, Recording recording,
                os::FunctionRef<void()> before_writing) {
  const std::optional<Company>& company = part.company;
  for (Event& event : recording.events) event.start = std::max(event.start, part.start);
  if (company) {
    recording.rank = company->rank;
    recording.node = company->node;
  }
  const std::string entries = entries_of(recording, part.reference).append(closing);
  const std::uint64_t id = company ? company->id : os::random_bits();
  const std::string own = opening_of(id, part.round);

  before_writing();
  file.lock();
  const std::string found = file.front(own.size());
  if (found > own && found <= opening_of(id, UINT64_MAX)) {
    return os::warn(
        fmt::format("rank {} leaves out its trace, since another rank has written a later one to "
                    "the same file.",
                    recording.rank.value_or(0)));
  }
  if (company && company->has_strangers && !found.empty() &&
      (found < opening_of(id, 0) || found > own)) {
    throw Error(fmt::format(
        "trace: the file holds a trace that may be another node's part, so rank {} leaves it. "
        "Call shoal.setup() on all ranks first, so that they know each other's parts.",
        company->rank));
  }
  if (found == own && file.ends_with(closing)) {
    file.replace_end(closing.size(), entries);
  } else {
    file.replace(std::array<std::string_view, 2>{own, entries});
  }
}

// A new program, since a fork would keep a copy of every page that this process goes on to change.
Rescuer::Rescuer(const std::string& command, const std::filesystem::path& path,
                 const Buffer& buffer, const Part& part) {
  os::SocketPair pair = os::make_socket_pair();
  socket_ = std::move(pair.sender);
  const Note note{os::process_id(), part};
  os::send_packet(socket_, std::as_bytes(std::span(&note, 1)), buffer.file());
  pid_ = os::start_helper({command, std::string(rescue_option), path.string()}, pair.receiver);
  last_words_.emplace(socket_);
}

Rescuer::~Rescuer() {
  last_words_.reset();
  os::end_child(pid_);
}

void Rescuer::update(const Part& part) const {
  const Note note{os::process_id(), part};
  os::send_packet(socket_, std::as_bytes(std::span(&note, 1)));
}

void rescue(const std::filesystem::path& path) {
  os::set_process_name("trace-keeper");  // A kill by the command's name must spare it.
  const os::Fd socket = os::adopt(0);
  Note note{};
  const auto receive = [&](Note& into) {
    return os::receive_packet(socket, std::as_writable_bytes(std::span(&into, 1)));
  };
  const Buffer buffer(receive(note).value_or(os::Packet{}).attachment);
  // The process's forked children may keep the socket open.
  const auto traced = std::make_shared<const os::Process>(note.pid);
  for (bool is_over = false; !is_over;) {
    is_over = os::parent_id() != note.pid;
    Note later{};
    while (const auto packet = receive(later)) {
      is_over = is_over || packet->length != sizeof(later);
      if (packet->length != sizeof(later)) break;
      note = later;
    }
    if (!is_over) os::readable(std::array{socket.get(), traced->fd()}, os::Seconds(0.2));
  }
  Recording recording = buffer.read(finished_ring);
  add_unfinished(recording, buffer.read(unfinished_ring));
  os::OutputFile file(path, trace_kind());
  if (recording.events.empty() && !file.front(1).empty()) return;  // The earlier trace says more.
  write_part(file, note.part, std::move(recording), [] {});
}

}  // namespace shoal::trace
