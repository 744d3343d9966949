#include "mpi/plugin.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <set>
#include <stdexcept>
#include <string>

namespace shoal::mpi {
namespace {

using comm::Packet;

// Over TCP, Open MPI sends a message of 64 KiB or more only once the receiver has agreed. That
// answer queues behind the data going the other way, which halves the speed of an exchange. So
// packets travel in fragments: a short one first, and each with the number of those that follow as
// its tag.
constexpr int fragment_bytes = 63 * 1024;

std::byte* fragment_of(const Packet& packet, int following, int bytes) {
  return packet.data.get() + packet.bytes - (std::ptrdiff_t{following} * fragment_bytes) - bytes;
}

std::string text_of(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

void check(int code) {
  if (code != MPI_SUCCESS) throw std::runtime_error(text_of(code));
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm original, std::optional<std::thread::id> only_thread)
      : only_thread_(only_thread) {
    // Never freed: a late packet could reach whichever communicator got its context next.
    check(MPI_Comm_dup(original, &comm_));
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
  }

  void send(int address, Packet packet, std::shared_ptr<void> ticket) override {
    for (auto left = static_cast<int>((packet.bytes - 1) / fragment_bytes); left >= 0; --left) {
      unposted_.push_back({address, packet, ticket, left});
    }
  }

  [[nodiscard]] bool needs_polls() const override { return true; }

  [[nodiscard]] bool busy() const override {
    return !unposted_.empty() || !sends_.empty() || !receives_.empty();
  }

  bool poll(Listener& listener) override {
    if (only_thread_ && only_thread_ != std::this_thread::get_id()) return false;
    post_sends();
    const bool began = post_receives(listener);
    const bool arrived = finish_receives(listener);
    post_sends();
    const bool left = sends_.remove_if([&](Transfer& each) { return is_over(each, listener); }) > 0;
    return began || arrived || left;
  }

  [[nodiscard]] bool serves(int handle) const override {
    int relation = MPI_UNEQUAL;
    check(MPI_Comm_compare(comm_, MPI_Comm_f2c(handle), &relation));
    return relation == MPI_CONGRUENT;
  }

  bool all_have_ended() override {
    if (!ending_) check(MPI_Ibarrier(comm_, &ending_.emplace()));
    int is_done = 0;
    check(MPI_Test(&*ending_, &is_done, MPI_STATUS_IGNORE));
    return is_done != 0;
  }

 private:
  struct Transfer {
    int address;
    Packet packet;
    std::shared_ptr<void> ticket{};
    int following = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_SUCCESS;
  };

  static bool is_over(Transfer& transfer, Listener& listener) {
    int is_done = 0;
    if (transfer.code == MPI_SUCCESS) {
      transfer.code = MPI_Test(&transfer.request, &is_done, MPI_STATUS_IGNORE);
    }
    if (transfer.code == MPI_SUCCESS) return is_done != 0;
    listener.lose(transfer.address, "could not be reached (" + text_of(transfer.code) + ")");
    return true;
  }

  void post_sends() {
    for (Transfer& each : unposted_) {
      const int bytes = std::min(
          static_cast<int>(each.packet.bytes) - (each.following * fragment_bytes), fragment_bytes);
      const auto earlier = send_errors_.find(each.address);
      each.code = earlier != send_errors_.end()
                      ? earlier->second
                      : MPI_Isend(fragment_of(each.packet, each.following, bytes), bytes, MPI_BYTE,
                                  each.address, each.following, comm_, &each.request);
      if (each.code != MPI_SUCCESS) send_errors_.emplace(each.address, each.code);
    }
    sends_.splice(sends_.end(), unposted_);
  }

  bool post_receives(Listener& listener) {
    const std::size_t before = receives_.size();
    // A probe that finds nothing makes progress only afterwards, so it takes a second to be sure.
    for (int misses = 0; misses < 2;) {
      int found = 0;
      MPI_Message message{};
      MPI_Status status;
      if (MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, &message, &status) !=
              MPI_SUCCESS ||
          found == 0) {
        ++misses;
        continue;
      }
      post_receive(message, status, listener);
    }
    return receives_.size() > before;
  }

  void post_receive(MPI_Message& message, const MPI_Status& status, Listener& listener) {
    const int following = status.MPI_TAG;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    const int sender = status.MPI_SOURCE;
    if (garbled_.contains(sender)) return;
    // Until the fragment has its place, which an exception can prevent.
    garbled_.insert(sender);
    auto earlier = incomplete_.extract(sender);
    if (earlier && earlier.mapped().following != following + 1) {
      return listener.lose(sender, "could not be reached (a part of a packet was lost)");
    }
    const int total = bytes + (following * fragment_bytes);
    const Packet packet =
        earlier ? earlier.mapped().packet : listener.allocate(static_cast<std::size_t>(total));
    if (following > 0) incomplete_.emplace(sender, Transfer{sender, packet, {}, following});
    Transfer& receive = receives_.emplace_back(Transfer{sender, packet, {}, following});
    receive.code = MPI_Imrecv(fragment_of(packet, following, bytes), bytes, MPI_BYTE, &message,
                              &receive.request);
    garbled_.erase(sender);
  }

  // A small fragment may be complete before a large one that its sender sent first.
  bool finish_receives(Listener& listener) {
    std::set<int> held_up;
    return receives_.remove_if([&](Transfer& each) {
      if (held_up.contains(each.address) || !is_over(each, listener)) {
        held_up.insert(each.address);
        return false;
      }
      if (each.code != MPI_SUCCESS) garbled_.insert(each.address);
      if (each.following == 0 && !garbled_.contains(each.address)) {
        listener.deliver(each.address, each.packet);
      }
      return true;
    }) > 0;
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::optional<std::thread::id> only_thread_;
  std::list<Transfer> unposted_;
  std::list<Transfer> sends_;
  std::list<Transfer> receives_;
  std::map<int, Transfer> incomplete_;  ///< By sender: its latest fragment, if more follow.
  std::map<int, int> send_errors_;  ///< By receiver, which must get no fragment after a lost one.
  std::set<int> garbled_;           ///< Senders of which a fragment was lost.
  std::optional<MPI_Request> ending_;
};

class MpiPlugin final : public Plugin {
 public:
  [[nodiscard]] State state() const override {
    int has_started = 0;
    int has_ended = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_ended != 0) return State::finalised;
    return has_started != 0 ? State::running : State::not_started;
  }

  [[nodiscard]] bool allows_threads() const override {
    int level = MPI_THREAD_SINGLE;
    check(MPI_Query_thread(&level));
    return level == MPI_THREAD_MULTIPLE;
  }

  [[nodiscard]] int world() const override { return MPI_Comm_c2f(MPI_COMM_WORLD); }

  [[nodiscard]] bool is_usable(int handle) const override {
    int has_two_groups = 0;
    return handle != MPI_Comm_c2f(MPI_COMM_NULL) &&
           MPI_Comm_test_inter(MPI_Comm_f2c(handle), &has_two_groups) == MPI_SUCCESS &&
           has_two_groups == 0;
  }

  // Finalising begins by deleting the attributes of MPI_COMM_SELF, while all of MPI still works.
  void at_finalise(void (*callback)()) override {
    const auto on_delete = [](MPI_Comm /*comm*/, int /*key*/, void* value, void* /*extra*/) {
      reinterpret_cast<void (*)()>(value)();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr));
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(callback)));
  }

  void initialise() override {
    int level = MPI_THREAD_SINGLE;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
  }

  PeerTable list_peers(int handle, PeerInfo own) override {
    MPI_Comm comm = MPI_Comm_f2c(handle);  // NOLINT(modernize-use-auto): a cast in MPICH only.
    PeerTable table;
    int size = 0;
    check(MPI_Comm_rank(comm, &table.rank));
    check(MPI_Comm_size(comm, &size));
    MPI_Comm node = MPI_COMM_NULL;
    check(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    own.mpi_node = static_cast<std::uint64_t>(table.rank);
    check(MPI_Bcast(&own.mpi_node, 1, MPI_UINT64_T, 0, node));
    check(MPI_Comm_free(&node));
    table.peers.resize(static_cast<std::size_t>(size));
    check(MPI_Allgather(&own, sizeof(own), MPI_BYTE, table.peers.data(), sizeof(own), MPI_BYTE,
                        comm));
    return table;
  }

  std::shared_ptr<Transport> connect(int handle,
                                     std::optional<std::thread::id> only_thread) override {
    return std::make_shared<MpiTransport>(MPI_Comm_f2c(handle), only_thread);
  }

  void finalise() override { MPI_Finalize(); }
};

}  // namespace
}  // namespace shoal::mpi

extern "C" [[gnu::visibility("default")]] shoal::mpi::Plugin* shoal_mpi_plugin_1() {
  static shoal::mpi::MpiPlugin plugin;
  return &plugin;
}
