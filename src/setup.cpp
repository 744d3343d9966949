#include "setup.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <shoal/error.h>

#include <array>
#include <atomic>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "comm/coll/intra/movement.h"
#include "comm/join.h"
#include "env/launcher.h"
#include "env/threads.h"
#include "mpi/loader.h"
#include "mpi/session.h"
#include "os/cgroup.h"
#include "os/cpus.h"
#include "os/limits.h"
#include "os/self.h"
#include "os/socket.h"

namespace shoal {
namespace {

// Never destroyed: peers must see this rank exit, not leave. A forked child finds its parent's.
std::atomic<const Setup*> latest{nullptr};

// Lets one thread at a time set up. Unlike a mutex, it yields to Ctrl-C and is free after a fork.
class Turn {
 public:
  Turn() {
    const int pid = os::process_id();
    os::wait_until(
        bell, [&] { return holder.exchange(pid, std::memory_order_acquire) != pid; },
        [](os::Seconds /*waited*/) {});
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    holder.store(0, std::memory_order_release);
    bell.ring();
  }

 private:
  static inline std::atomic<int> holder{0};
  static inline os::Bell bell;
};

void check(const SetupOptions& options) {
  if (std::isnan(options.timeout.count()) || options.timeout.count() <= 0) {
    throw std::invalid_argument("setup: timeout must be a positive number of seconds.");
  }
  if (options.threads.value_or(1) < 1)
    throw std::invalid_argument("setup: threads must be at least 1.");
}

void check_agrees(const SetupOptions& options, const Setup& first) {
  const auto expect = [](std::string_view name, auto given, auto standard, auto in_force) {
    if (given == standard || given == in_force) return;
    throw std::invalid_argument(fmt::format(
        "setup: {0}={1} contradicts the earlier call, which left {0}={2}. Note that world() calls "
        "setup() if nobody has.",
        name, given, in_force));
  };
  const SetupOptions standard;
  const Environment& now = first.environment;
  expect("launcher", to_string(options.launcher.value_or(now.launcher)),
         to_string(first.options.launcher.value_or(now.launcher)), to_string(now.launcher));
  expect("threads", options.threads.value_or(now.threads), now.threads, now.threads);
  expect("open_files", options.open_files, standard.open_files, first.options.open_files);
  expect("timeout", options.timeout.count(), standard.timeout.count(),
         first.options.timeout.count());
}

// What the ranks learn from each other as they join.
struct Introductions {
  std::array<char, 16> timestamp{};
  std::vector<os::CpuMask> masks;

  void exchange(comm::Collectives& all) {
    fmt::format_to_n(timestamp.data(), timestamp.size() - 1, "{:%Y%m%d_%H%M%S}", os::local_time());
    all.broadcast(comm::View::bytes_of(timestamp), 0);
    masks = comm::gather_on_node(all.channel(), os::allowed_cpus());
  }
};

bool has_mpi(const env::Placement& place, const os::Variables& variables) {
  return place.launcher == Launcher::mpi ||
         (place.launcher == Launcher::slurm && mpi::launcher_serves_mpi(variables));
}

// Why the ranks need a network to find each other, if they do.
std::string reason_to_connect(const env::Placement& place, const os::Variables& variables) {
  if (!place.knows_its_size) {
    return fmt::format("the launcher has set {}, but only MPI knows the number of ranks",
                       place.rank_variable);
  }
  if (place.local_size < place.size) {
    return fmt::format("only {} of this job's {} ranks ({}) are on this node", place.local_size,
                       place.size, place.size_variable);
  }
  if (place.launcher != Launcher::mpi || place.size == 1) return "";
  if (!place.knows_its_node && mpi::launcher_listens(variables)) {
    return fmt::format("this job's {} ranks ({}) may be on several nodes", place.size,
                       place.size_variable);
  }
  const bool is_hidden = place.job.empty() && env::launcher_process(place, variables) == 0;
  return is_hidden ? "this rank's container hides its launcher" : "";
}

// Completes `place`.
std::shared_ptr<comm::Router> connect_nodes(env::Placement& place, const std::string& reason,
                                            const os::Variables& variables,
                                            const SetupOptions& options) {
  if (!has_mpi(place, variables)) {
    throw Error(fmt::format(
        "{}, and nothing connects the nodes. Install Open MPI or MPICH, and start the job with "
        "mpirun, srun --mpi=pmix or srun --mpi=pmi2. A Python program can use Gloo instead: "
        "install PyTorch, and set MASTER_ADDR and MASTER_PORT, as torchrun does.",
        reason));
  }
  auto router = mpi::connect_world(variables, reason, {.timeout = options.timeout});
  const int size = static_cast<int>(router->labels().size());
  if (router->address() != place.rank ||
      (place.knows_its_size ? size != place.size : size < place.size)) {
    throw Error(fmt::format(
        "the launcher made this process rank {} of {}{}, but MPI made it rank {} of {}. The MPI "
        "library does not fit the launcher: see `srun --mpi=list`, or set SHOAL_MPI.",
        place.rank, place.knows_its_size ? "" : "at least ", place.size, router->address(), size));
  }
  place.size = size;
  return router;
}

// A launcher that gives no identity is told apart by its process, from which all ranks descend.
std::string key_of(const env::Placement& place, const os::Variables& variables) {
  if (!place.job.empty() || place.size == 1) return place.job;
  return fmt::format("launched by {} in {}", env::launcher_process(place, variables),
                     os::pid_namespace());
}

std::string sign_of_being_alone(int pid) {
  return fmt::format("alone/{}/{}", os::pid_namespace(), pid);
}

// For children that would wait for this process as their rank 0.
void show_is_alone() {
  try {
    os::hold_for_life(os::listen_on(sign_of_being_alone(os::process_id())));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a job of one needs no sockets.
  }
}

void check_has_rank(const env::Placement& place) {
  if (place.knows_its_rank &&
      !(place.is_rerun && os::connect_to(sign_of_being_alone(os::parent_id()))))
    return;
  throw Error(
      "NODE_RANK and LOCAL_RANK show that Lightning started this process, and its ranks cannot "
      "meet yet. Use shoal only once the trainer has initialised torch.distributed, as in the hook "
      "`setup`.");
}

// Ranks on other nodes would be waited for in vain.
std::function<void()> doubt_of_one_node(const env::Placement& place) {
  constexpr os::Seconds patience{8};
  if (place.knows_its_node || place.rank != 0) return {};
  return [size = place.size, clock = os::Checks(), has_warned = false, patience]() mutable {
    if (clock.elapsed() < patience || std::exchange(has_warned, true)) return;
    os::warn(fmt::format(
        "still waiting for all {} ranks to start on this machine. If some run elsewhere, set "
        "MASTER_PORT on all nodes, and MASTER_ADDR to an address of this one that is not loopback.",
        size));
  };
}

Group join_world(const env::Placement& place, const std::shared_ptr<comm::Router>& router,
                 const SetupOptions& options, Introductions& met) {
  try {
    return comm::GroupAccess::wrap(comm::join(
        {.key = router ? router->key() : key_of(place, os::environment()),
         .rank = place.rank,
         .size = place.size,
         .timeouts = {.timeout = options.timeout},
         .address_map = router ? std::optional(comm::AddressMap::whole(router)) : std::nullopt,
         .watch = router ? nullptr : doubt_of_one_node(place),
         .for_life = true,
         .introduce = [&](comm::Collectives& all) { met.exchange(all); }}));
  } catch (const MismatchError& error) {
    throw MismatchError(fmt::format("{}\nEvery process needs a {} of its own, and the same {}.",
                                    error.what(), place.rank_variable, place.size_variable));
  }
}

env::ThreadPlan limit_threads(const os::Variables& variables, const comm::RankMap& rank_map,
                              const SetupOptions& options, const Introductions& met) {
  std::optional<int> share;
  if (rank_map.size() > 1)
    share =
        env::thread_share(met.masks, comm::index(rank_map.local_rank()), os::cgroup_cpu_quota());
  env::ThreadPlan plan = env::plan_threads(variables, options.threads, share);
  if (share) plan.changes.emplace(env::share_variable, std::to_string(*share));
  env::apply(plan);
  if (plan.source == env::ThreadPlan::Source::share && rank_map.rank() == 0) {
    os::warn(fmt::format(
        "each rank is limited to its share of the CPUs: {} thread{}. To change that, set "
        "OMP_NUM_THREADS or pass `threads` to setup().",
        share.value_or(1), share == 1 ? "" : "s"));
  }
  return plan;
}

Setup first_set_up(const SetupOptions& options, std::shared_ptr<comm::Router> router,
                   const std::optional<env::Placement>& given) {
  const int pid = os::process_id();
  const os::Variables variables = os::environment();
  env::Placement place = given ? *given : env::detect(variables, options.launcher, pid);
  if (!place.hint.empty()) os::warn(place.hint);
  os::raise_open_files(options.open_files);
  check_has_rank(place);
  if (place.launcher == Launcher::none) show_is_alone();
  if (const std::string reason = router ? "" : reason_to_connect(place, variables);
      !reason.empty()) {
    router = connect_nodes(place, reason, variables, options);
  }
  Introductions met;
  const Group world = join_world(place, router, options, met);
  const comm::RankMap& rank_map = comm::GroupAccess::unwrap(world)->rank_map();

  env::ThreadPlan plan = limit_threads(variables, rank_map, options, met);
  if (const std::string claims = env::claim_all(variables, pid); !claims.empty()) {
    plan.changes.emplace(env::claims_variable, claims);
    os::set_variables(plan.changes);
  }
  const Environment environment{.rank = place.rank,
                                .world_size = place.size,
                                .local_rank = router ? rank_map.local_rank() : place.local_rank,
                                .local_size = rank_map.local_size(),
                                .node = rank_map.node(),
                                .node_count = rank_map.node_count(),
                                .launcher = place.launcher,
                                .threads = plan.threads.value_or(os::usable_cpus()),
                                .timestamp = met.timestamp.data()};
  return {options, environment, world, plan, pid};
}

}  // namespace

bool wants_gloo(const env::Placement& place, const os::Variables& variables) {
  const std::string_view master = os::value_of(variables, "MASTER_ADDR");
  if (master.empty() || os::value_of(variables, "MASTER_PORT").empty()) return false;
  if (place.size == 1 || !place.knows_its_size || !place.knows_its_rank) return false;
  const bool is_loopback = master == "localhost" || master == "::1" || master.starts_with("127.");
  const bool may_span = place.local_size < place.size || (!place.knows_its_node && !is_loopback);
  return may_span && !(has_mpi(place, variables) && mpi::may_use_mpi(variables));
}

const Setup& set_up(const SetupOptions& options, const std::shared_ptr<comm::Router>& gloo,
                    const std::optional<env::Placement>& place) {
  check(options);
  const Turn turn;
  const Setup* done = latest.load(std::memory_order_acquire);
  if (done != nullptr && done->pid == os::process_id()) {
    check_agrees(options, *done);
  } else {
    done = new Setup(first_set_up(options, gloo, place));
    latest.store(done, std::memory_order_release);
  }
  return *done;
}

Group join_unseen(const std::shared_ptr<comm::Router>& gloo) {
  const SetupOptions options;
  const os::Variables variables = os::environment();
  env::Placement place = env::detect(variables, std::nullopt, os::process_id());
  const std::string reason = gloo ? "" : reason_to_connect(place, variables);
  const auto router = reason.empty() ? gloo : connect_nodes(place, reason, variables, options);
  Introductions met;
  Group world = join_world(place, router, options, met);
  os::set_variables(
      {{std::string(env::claims_variable), env::claim_all(variables, env::claimed_for_pools)}});
  return world;
}

Environment setup(const SetupOptions& options) { return set_up(options).environment; }

// A forked child that has not called setup() gets its parent's group, which refuses every call. A
// group of one would silently give it results that lack the other ranks.
Group world() {
  const Setup* done = latest.load(std::memory_order_acquire);
  return done != nullptr ? done->world : set_up({}).world;
}

int cpu_count() { return os::usable_cpus(); }

}  // namespace shoal
