// Preloaded into a rank, it makes MPI grant only MPI_THREAD_FUNNELED, and holds the rank to that.
// It also counts messages, and the requests that are pending at the end.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

std::thread::id main_thread;
int pending = 0;
int sent = 0;

// After a long wait, a rank asks after its peer with such a message. It is not counted.
constexpr int bare_envelope = 64;

void check_thread() {
  if (std::this_thread::get_id() == main_thread) return;
  std::fputs("MPI was called from a second thread\n", stderr);
  std::abort();
}

void note_start() {
  check_thread();
  ++pending;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int messages_sent() { return sent; }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
int MPI_Init_thread(int* count, char*** words, int /*wanted*/, int* granted) {
  main_thread = std::this_thread::get_id();
  return PMPI_Init_thread(count, words, MPI_THREAD_FUNNELED, granted);
}

int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request* request) {
  note_start();
  if (count > bare_envelope) ++sent;
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Irecv(void* data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request* request) {
  note_start();
  return PMPI_Irecv(data, count, type, from, tag, comm, request);
}

int MPI_Ibarrier(MPI_Comm comm, MPI_Request* request) {
  note_start();
  return PMPI_Ibarrier(comm, request);
}

int MPI_Test(MPI_Request* request, int* is_done, MPI_Status* status) {
  check_thread();
  const bool was_pending = *request != MPI_REQUEST_NULL;
  const int code = PMPI_Test(request, is_done, status);
  if (was_pending && *is_done != 0) --pending;
  return code;
}

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  check_thread();
  if (*request != MPI_REQUEST_NULL) --pending;
  return PMPI_Wait(request, status);
}

int MPI_Request_free(MPI_Request* request) {
  check_thread();
  --pending;
  return PMPI_Request_free(request);
}

int MPI_Finalize() {
  check_thread();
  const int code = PMPI_Finalize();
  std::fprintf(stderr, "finalised with %d requests\n", pending);
  return code;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
