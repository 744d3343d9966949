#include "mpi/plugin.h"

#include "mpi/plugin/calls.h"
#include "mpi/plugin/transport.h"

namespace shoal::mpi {
namespace {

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

  [[nodiscard]] int world() const override { return handle_of(MPI_COMM_WORLD); }

  [[nodiscard]] bool is_usable(int handle) const override {
    int has_two_groups = 0;
    return handle != handle_of(MPI_COMM_NULL) &&
           MPI_Comm_test_inter(comm_of(handle), &has_two_groups) == MPI_SUCCESS &&
           has_two_groups == 0;
  }

  // Finalising begins by deleting the attributes of MPI_COMM_SELF, while all of MPI still works.
  void at_finalise(void (*callback)()) override {
    const auto on_delete = [](MPI_Comm /*comm*/, int /*key*/, void* value, void* /*extra*/) -> int {
      reinterpret_cast<void (*)()>(value)();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr));
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(callback)));
  }

  // A probe that finds nothing makes progress.
  void make_progress() override {
    constexpr int unlikely_tag = 32767;
    int level = MPI_THREAD_SINGLE;
    int is_main = 0;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    // Another thread may be in a call.
    if (level == MPI_THREAD_SERIALIZED || (level != MPI_THREAD_MULTIPLE && is_main == 0)) return;
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, unlikely_tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }

  void initialise() override {
    int level = MPI_THREAD_SINGLE;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
  }

  PeerTable list_peers(int handle, PeerInfo own) override {
    MPI_Comm comm = comm_of(handle);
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

  std::shared_ptr<Transport> connect(int handle, Connection connection) override {
    return make_transport(comm_of(handle), std::move(connection));
  }

  void finalise() override { MPI_Finalize(); }
};

}  // namespace
}  // namespace shoal::mpi

extern "C" [[gnu::visibility("default")]] shoal::mpi::Plugin* shoal_mpi_plugin_2() {
  static shoal::mpi::MpiPlugin plugin;
  return &plugin;
}
