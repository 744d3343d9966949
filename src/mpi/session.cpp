#include "mpi/session.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>

#include "comm/shm/fd_exchange.h"
#include "mpi/aside.h"
#include "mpi/loader.h"
#include "os/self.h"
#include "os/text.h"

namespace shoal::mpi {
namespace {

// How long a process that fails stays, so that the others learn why.
constexpr os::Seconds time_for_last_words{1};

// How long a peer may be silent at the end, once a group has broken.
constexpr os::Seconds timeout_after_failure{5};

// MPICH 4.0 over UCX's TCP can hang in MPI_Finalize, and mostly does if a peer is still polling.
constexpr os::Seconds time_to_stop_polling{0.05};
constexpr os::Seconds time_to_finalise{30};

// Between the polls with which a wait moves the program's own transfers on.
constexpr os::Seconds progress_interval{500e-6};

class Session {
 public:
  static void end_early(bool is_orderly) {
    Session* const session = instance.load(std::memory_order_acquire);
    if (session != nullptr) session->exit(is_orderly ? 0 : 1);
  }

  /// Never destroyed: its threads may be inside MPI when the process ends.
  static Session& get(const os::Variables& variables, const std::string& why) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    if (instance == nullptr) instance = new Session(load_plugin(variables, why));
    if (instance.load()->fork_generation_ != os::fork_generation()) {
      throw Error(fmt::format("{}, but a forked child cannot use its parent's MPI.", why));
    }
    return *instance;
  }

  void start(bool may_initialise, comm::Timeouts timeouts) {
    const std::scoped_lock lock(start_mutex_);
    if (plugin_.state() == Plugin::State::not_started && may_initialise && !owns_mpi_) {
      owns_mpi_ = true;
      run_aside(
          [this] {
            plugin_.initialise();
            adopt_mpi();
          },
          timeouts);
    }
    if (plugin_.state() != Plugin::State::running) throw Error("MPI is not running.");
    if (!owns_mpi_ && world_.load() == no_world) adopt_mpi();
  }

  [[nodiscard]] int world() const { return world_; }

  Bootstrap bootstrap(int handle, bool always_connect, comm::Timeouts timeouts) {
    const auto met = std::make_shared<Bootstrap>();
    const auto job = [=, this] { *met = bootstrap_now(handle, always_connect, timeouts.timeout); };
    only_thread() && !owns_mpi_ ? translating(job) : run_aside(job, timeouts);
    return *met;
  }

 private:
  struct Link {
    std::shared_ptr<Transport> transport;
    std::shared_ptr<comm::Router> router;
    os::Seconds timeout;
  };

  explicit Session(Plugin& plugin) : plugin_(plugin) {}

  // Without MPI_THREAD_MULTIPLE, the thread that calls this makes all calls from then on.
  void adopt_mpi() {
    if (!plugin_.allows_threads()) only_thread_ = std::this_thread::get_id();
    plugin_.at_finalise([] { instance.load()->end(false); });
    os::at_exit([this](int status) { exit(status); });
    world_ = plugin_.world();
  }

  [[nodiscard]] std::optional<std::thread::id> only_thread() const {
    const std::thread::id id = only_thread_;
    return id == std::thread::id() ? std::nullopt : std::optional(id);
  }

  static void translating(os::FunctionRef<void()> job) {
    try {
      job();
    } catch (const std::runtime_error& error) {
      throw Error(fmt::format("MPI failed: {}", error.what()));
    }
  }

  void run_aside(std::function<void()> job, comm::Timeouts timeouts) {
    std::future<void> call = aside_.submit([run = std::move(job)] { translating(run); });
    if (aside_.wait_for(call, timeouts.timeout)) return call.get();
    throw TimeoutError(fmt::format(
        "connecting the nodes: timed out after {:g} s waiting for MPI, which does not say for "
        "whom. Every rank must make this call.",
        timeouts.timeout.count()));
  }

  std::vector<Link> links() const {
    const std::scoped_lock lock(links_mutex_);
    return links_;
  }

  Bootstrap bootstrap_now(int handle, bool always_connect, os::Seconds timeout) {
    if (!plugin_.is_usable(handle)) {
      throw std::invalid_argument("from_mpi: the communicator is null, or an intercommunicator.");
    }
    const PeerTable table = plugin_.list_peers(handle, {os::machine_id(), os::random_bits()});
    std::vector<std::uint64_t> labels;
    for (const PeerInfo& peer : table.peers) labels.push_back(peer.machine + peer.mpi_node);
    Bootstrap met{
        table.rank, static_cast<int>(labels.size()), comm::name_from(table.peers[0].nonce), {}};
    const auto remote =
        std::ranges::find_if(labels, [&](auto label) { return label != labels[0]; });
    if (!always_connect || (only_thread() && !owns_mpi_)) os::set_standing_poll(poll_all);
    if (!always_connect && remote == labels.end()) return met;
    // Transports last to the end, so all of these processes have one to reuse, or none has.
    for (const Link& link : links()) {
      if (link.transport->serves(handle)) met.router = link.router;
    }
    if (met.router) return met;
    const auto transport = plugin_.connect(
        handle, {.remote = static_cast<int>(remote - labels.begin()) % met.size,
                 .only_thread = only_thread(),
                 .wake = owns_mpi_ ? [this] { aside_.wake(); } : std::function<void()>(),
                 .takes_loans = owns_mpi_ && always_connect});
    met.router = std::make_shared<comm::Router>(transport, met.rank, labels, met.key);
    const std::scoped_lock lock(links_mutex_);
    links_.push_back({transport, met.router, timeout});
    if (!only_thread()) met.router->start_pump();
    return met;
  }

  // For a thread that waits, whatever for.
  static os::Seconds poll_all() {
    Session* session = instance;
    if (session == nullptr || session->fork_generation_ != os::fork_generation())
      return os::forever;
    const auto only_thread = session->only_thread();
    if (only_thread ? only_thread != std::this_thread::get_id() : os::on_own_thread())
      return os::forever;
    const std::vector<Link> links = session->links();
    os::Seconds nap = os::forever;
    for (const Link& link : links) nap = std::min(nap, link.router->poll());
    return links.empty() ? session->make_progress() : nap;
  }

  // The program may have begun a transfer for which one of this rank's peers waits.
  os::Seconds make_progress() {
    const std::unique_lock lock(progress_mutex_, std::try_to_lock);
    if (has_ended_) return os::forever;
    if (lock) plugin_.make_progress();
    return progress_interval;
  }

  // Until all have ended, this process still tells those who wait for it that it has gone. Returns
  // false if a neighbour stops answering, since finalising would then hang.
  static bool outlast(const Link& link) {
    comm::Router& router = *link.router;
    const int neighbour = (router.address() + 1) % static_cast<int>(router.labels().size());
    auto heard = os::Clock::now();
    while (!link.transport->all_have_ended()) {
      const os::Seconds silence = os::Clock::now() - heard;
      if (silence > os::Seconds(1) && router.confirm({neighbour}, os::Seconds(0.25))) {
        heard = os::Clock::now();
      } else if (silence > (router.has_seen_failure() ? timeout_after_failure : link.timeout)) {
        return false;
      }
      os::sleep_for(std::min(router.poll(), poll_all()));
    }
    return true;
  }

  // Returns whether MPI can be finalised.
  bool end(bool has_failed) noexcept {
    if (only_thread() == aside_.id() && std::this_thread::get_id() != aside_.id()) {
      // The thread may have been left inside a call.
      if (aside_.submit([] {}).wait_for(timeout_after_failure) != std::future_status::ready)
        return false;
      bool is_orderly = false;
      aside_.submit([&] { is_orderly = end(has_failed); }).wait();
      return is_orderly;
    }
    if (const std::scoped_lock lock(progress_mutex_); has_ended_.exchange(true)) return true;
    // A call that has shut its network down may have left MPI with arrays that are gone.
    if (std::ranges::any_of(links(), [](const Link& link) { return link.router->is_shut(); })) {
      for (const Link& link : links()) link.router->shut();
      return false;
    }
    bool is_orderly = !has_failed;
    try {
      for (const Link& link : links()) link.router->retire();
      for (const Link& link : links()) {
        if (has_failed) link.router->confirm(link.router->contacts(), time_for_last_words);
        is_orderly = is_orderly && outlast(link);
      }
    } catch (const std::exception&) {
      is_orderly = false;
    }
    for (const Link& link : links()) link.router->shut();
    for (const Link& link : links()) link.transport->cancel_requests();
    if (is_orderly && !links().empty()) os::sleep_for(time_to_stop_polling);
    return is_orderly;
  }

  void finalise() {
    const std::future<void> call = aside_.submit([this] { plugin_.finalise(); });
    if (call.wait_for(time_to_finalise) == std::future_status::ready) return;
    os::warn("all ranks have finished, but MPI_Finalize hangs. Going on without.");
  }

  // A process that fails leaves MPI as it is, which makes the launcher end the job.
  void exit(int status) {
    if (std::exchange(has_exited_, true) || plugin_.state() != Plugin::State::running) return;
    const bool is_orderly = end(status != 0 || !owns_mpi_);
    if (is_orderly) {
      finalise();
    } else if (status == 0 && owns_mpi_) {
      os::warn("another node no longer answers, so MPI is not finalised.");
    }
  }

  static inline std::atomic<Session*> instance{nullptr};

  Plugin& plugin_;
  std::uint32_t fork_generation_ = os::fork_generation();
  std::mutex progress_mutex_;  ///< Keeps MPI from being finalised during a poll.
  std::atomic<bool> has_ended_{false};
  bool has_exited_ = false;

  std::mutex start_mutex_;
  std::atomic<bool> owns_mpi_ = false;
  static constexpr int no_world = -1;
  std::atomic<int> world_ = no_world;
  std::atomic<std::thread::id> only_thread_;  ///< If MPI allows no others.

  mutable std::mutex links_mutex_;
  std::vector<Link> links_;
  Aside aside_{poll_all};
};

}  // namespace

Bootstrap bootstrap(int handle, comm::Timeouts timeouts) {
  Session& session = Session::get(os::environment(), "from_mpi was called");
  session.start(false, timeouts);
  return session.bootstrap(handle, false, timeouts);
}

void end_early(bool is_orderly) { Session::end_early(is_orderly); }

std::shared_ptr<comm::Router> connect_world(const os::Variables& variables, const std::string& why,
                                            comm::Timeouts timeouts) {
  Session& session = Session::get(variables, why);
  session.start(true, timeouts);
  return session.bootstrap(session.world(), true, timeouts).router;
}

}  // namespace shoal::mpi
