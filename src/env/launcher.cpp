#include "env/launcher.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <shoal/error.h>

#include <algorithm>
#include <climits>
#include <span>
#include <vector>

#include "env/schemes.h"
#include "os/process.h"
#include "os/socket.h"
#include "os/text.h"

namespace shoal::env {
namespace {

using os::value_of;

// Batch scripts and interactive shells are task 0 of no step, or of one with an id far above the
// real ones.
bool is_outside_slurm_steps(const os::Variables& variables) {
  const std::string_view id = value_of(variables, "SLURM_STEP_ID");
  if (id.empty() && value_of(variables, srun.size).empty())
    return value_of(variables, srun.rank) == "0";
  const auto step = os::parse_integer(id);
  return step && (*step < 0 || *step > 0xfffffff0);
}

// In `srun --pty bash`, the task is the shell, which gives each command a process group of its own.
// A step that is started from there inherits the port, but is in another session.
bool is_command_of_slurm_shell(const os::Variables& variables, os::Lineage lineage) {
  if (value_of(variables, "SLURM_PTY_PORT").empty() || value_of(variables, srun.rank) != "0")
    return false;
  const auto task = os::parse_integer<int>(value_of(variables, "SLURM_TASK_PID"));
  return !task || (lineage.session == task && lineage.group != task);
}

bool give_same_place(const Scheme& one, const Scheme& other, const os::Variables& variables) {
  const std::string_view size = value_of(variables, other.size);
  return value_of(variables, one.rank) == value_of(variables, other.rank) &&
         (value_of(variables, one.size) == size || (other.size_is_optional && size.empty()));
}

// Some schemes have the same signs, and differ in the variable for the rank.
bool is_other_variant(const Scheme& scheme, const os::Variables& variables) {
  const auto has = [&](std::string_view name) { return !value_of(variables, name).empty(); };
  if (scheme.signs == mpich.signs) {
    return (scheme.rank == mpich.rank) == (!has(mpich.rank) && has(mpich_by_port.rank));
  }
  if (scheme.launcher != Launcher::pytorch || !scheme.is_generic) return false;
  return (scheme.rank == bare.rank) == (!has(bare.rank) && has(lightning.rank) && has("NODE_RANK"));
}

bool is_present(const Scheme& scheme, const os::Variables& variables) {
  if (scheme.launcher == Launcher::slurm && is_outside_slurm_steps(variables)) return false;
  if (is_other_variant(scheme, variables)) return false;
  return std::ranges::any_of(scheme.signs,
                             [&](auto name) { return !value_of(variables, name).empty(); });
}

// `shoal run` sets torchrun's variables too.
bool is_imitated(const Scheme& scheme, const os::Variables& variables) {
  const std::string_view job = value_of(variables, "SHOAL_JOB");
  return scheme.launcher == Launcher::pytorch && !job.empty() &&
         job == value_of(variables, "TORCHELASTIC_RUN_ID") &&
         give_same_place(scheme, shoal_run, variables);
}

std::string joined_values(const os::Variables& variables, std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) {
    const std::string_view value = value_of(variables, name);
    if (!value.empty()) text += fmt::format("{}={};", name, value);
  }
  return text;
}

std::string mark_of(const Scheme& scheme, const os::Variables& variables) {
  return fmt::format(
      "{:x}", os::stable_hash(joined_values(variables, std::array{scheme.rank, scheme.size}) +
                              joined_values(variables, scheme.identity)));
}

// A claim is "pid:mark". A process's own does not count, since it may have called exec.
bool is_claimed(const Scheme& scheme, const os::Variables& variables, int pid, bool is_named) {
  const std::string mark = mark_of(scheme, variables);
  return std::ranges::any_of(os::split(value_of(variables, claims_variable)), [&](auto claim) {
    const auto parts = os::split(claim, ":");
    if (parts.size() != 2 || parts[1] != mark) return false;
    const auto owner = os::parse_integer<int>(parts[0]);
    return owner != pid && !(is_named && owner == claimed_by_launcher);
  });
}

// After it has set up, a rank may copy its place into RANK and WORLD_SIZE for other libraries.
bool echoes_a_claimed_place(const Scheme& scheme, const os::Variables& variables, int pid) {
  return scheme.launcher == Launcher::pytorch && scheme.is_generic &&
         std::ranges::any_of(schemes, [&](const Scheme& other) {
           return give_same_place(scheme, other, variables) &&
                  is_claimed(other, variables, pid, true);
         });
}

// Entry `node` of a list such as "2(x3),1".
std::optional<int> tasks_on_node(std::string_view list, int node) {
  for (const std::string_view entry : os::split(list, ",")) {
    const auto parts = os::split(entry, "(x)");
    if (parts.empty() || parts.size() > 2) return std::nullopt;
    const auto repeats = parts.size() == 2 ? os::parse_integer<int>(parts[1]) : 1;
    if (!repeats || *repeats < 1) return std::nullopt;
    if (node < *repeats) return os::parse_integer<int>(parts[0]);
    node -= *repeats;
  }
  return std::nullopt;
}

class Reader {
 public:
  Reader(const Scheme& scheme, const os::Variables& variables)
      : scheme_(scheme), variables_(variables) {}

  Placement read() {
    Placement place{.launcher = scheme_.launcher,
                    .rank = number(scheme_.rank, 0),
                    .knows_its_size = !scheme_.size_is_optional || has(scheme_.size),
                    .job = joined_values(variables_, scheme_.identity),
                    .rank_variable = std::string(scheme_.rank),
                    .size_variable = std::string(scheme_.size)};
    place.size = place.knows_its_size
                     ? number(scheme_.size, 1)
                     : std::max(std::min(place.rank, INT_MAX - 1) + 1, local_size());
    expect(place.rank < place.size, scheme_.rank, "must be below", scheme_.size);
    place.local_rank = is_left_out(scheme_.local_rank) ? place.rank : number(scheme_.local_rank, 0);
    place.local_size = is_left_out(scheme_.local_size) ? place.size : local_size();
    place.knows_its_node = !is_left_out(scheme_.local_size) ||
                           (has(scheme_.node_count) && number(scheme_.node_count, 1) == 1);
    place.is_rerun = scheme_.rank == lightning.rank && place.rank > 0;
    place.knows_its_rank = scheme_.rank != lightning.rank || number("NODE_RANK", 0) == 0;
    expect(place.local_size <= place.size, scheme_.local_size, "must not exceed", scheme_.size);
    expect(place.local_rank < place.local_size, scheme_.local_rank, "must be below",
           is_left_out(scheme_.local_size) ? scheme_.size : scheme_.local_size);
    for (const std::string_view name : scheme_.identity) {
      if (has(name)) text(name);
    }
    place.evidence = evidence_;
    return place;
  }

 private:
  [[nodiscard]] bool has(std::string_view name) const {
    return !value_of(variables_, name).empty();
  }
  [[nodiscard]] bool is_left_out(std::string_view name) const {
    return scheme_.local_is_optional && !has(name);
  }

  [[nodiscard]] std::string shown(std::string_view name) const {
    return fmt::format("{}={}", name, value_of(variables_, name));
  }

  std::string_view text(std::string_view name) {
    const std::string_view value = value_of(variables_, name);
    if (value.empty()) {
      const auto* sign = std::ranges::find_if(
          scheme_.signs, [&](auto each) { return !value_of(variables_, each).empty(); });
      throw Error(fmt::format(
          "{} is not set, although {} shows that {} started this process. Set both or neither.",
          name, shown(*sign), scheme_.title));
    }
    evidence_.emplace(name, value);
    return value;
  }

  int number(std::string_view name, int least) {
    const auto value = os::parse_integer<int>(text(name));
    if (!value || *value < least) {
      throw Error(fmt::format("{} must be a whole number of at least {}.", shown(name), least));
    }
    return *value;
  }

  int local_size() {
    if (scheme_.launcher != Launcher::slurm) return number(scheme_.local_size, 1);
    const std::string_view list = text(scheme_.local_size);
    const auto tasks = tasks_on_node(list, number("SLURM_NODEID", 0));
    expect(tasks && *tasks > 0, scheme_.local_size, "has no number of tasks for", "SLURM_NODEID");
    return tasks.value_or(0);
  }

  void expect(bool holds, std::string_view name, std::string_view rule,
              std::string_view other) const {
    if (!holds) throw Error(fmt::format("{} {} {}.", shown(name), rule, shown(other)));
  }

  const Scheme& scheme_;
  const os::Variables& variables_;
  os::Variables evidence_;
};

[[noreturn]] void throw_absent(Launcher named) {
  std::vector<std::string_view> wanted;
  for (const Scheme& scheme : schemes) {
    const std::string_view name = named == Launcher::slurm ? scheme.size : scheme.rank;
    const bool is_usual = !scheme.may_be_echo && !scheme.size_is_optional && name != lightning.rank;
    if (scheme.launcher == named && is_usual && std::ranges::count(wanted, name) == 0)
      wanted.push_back(name);
  }
  throw Error(fmt::format(
      "launcher \"{}\" was asked for, but {} is not set. Start the program with that launcher, or "
      "let shoal detect it.",
      to_string(named), fmt::join(wanted, " or ")));
}

std::string_view hint_for_single_process(const os::Variables& variables) {
  if (value_of(variables, "SLURM_JOB_ID").empty() || value_of(variables, "SLURM_NTASKS") == "1" ||
      !value_of(variables, claims_variable).empty()) {
    return "";
  }
  return "this is a Slurm job, but srun did not start this process, so it runs alone. "
         "Put `srun` before the command to get a rank per task.";
}

// The same numbers under the names of a launcher that shoal knows better.
bool repeats_a_launcher(const Scheme& scheme, const os::Variables& variables) {
  return std::ranges::any_of(schemes, [&](const Scheme& other) {
    const bool has_same_size = value_of(variables, scheme.size).empty() ||
                               value_of(variables, scheme.size) == value_of(variables, other.size);
    if (os::parse_integer(value_of(variables, scheme.local_size)) >
        os::parse_integer(value_of(variables, other.size)))
      return false;
    return !other.may_be_echo && !other.is_generic && is_present(other, variables) &&
           value_of(variables, scheme.rank) == value_of(variables, other.rank) && has_same_size;
  });
}

bool shows_several_ranks(const Scheme& scheme, const os::Variables& variables) {
  return os::parse_integer(value_of(variables, scheme.rank)) > 0 ||
         os::parse_integer(value_of(variables, scheme.size)) > 1 ||
         os::parse_integer(value_of(variables, scheme.local_size)) > 1;
}

// A job of one process can start ranks of its own, as mp.spawn does in a step of one task. Their
// variables then stand beside those of its launcher. Only Slurm is always the outer one.
bool is_inside(const Placement& alone, const Scheme& scheme, const os::Variables& variables) {
  const bool can_be = scheme.launcher == Launcher::pytorch
                          ? scheme.is_generic
                          : alone.launcher == Launcher::slurm && scheme.may_be_echo;
  return can_be && shows_several_ranks(scheme, variables) && !repeats_a_launcher(scheme, variables);
}

// Slurm's interactive shells are given a rank of PMIx too.
bool is_known_to_be_alone(const Scheme& scheme, const os::Variables& variables) {
  return !shows_several_ranks(scheme, variables) && !(value_of(variables, scheme.size).empty() &&
                                                      value_of(variables, "SLURM_STEP_ID").empty());
}

bool is_mere_echo(const Scheme& scheme, const os::Variables& variables) {
  const bool has_size = scheme.is_supported && !value_of(variables, scheme.size).empty();
  // No other launcher sets the variables of Flux.
  return scheme.may_be_echo && scheme.rank != flux.rank &&
         (repeats_a_launcher(scheme, variables) ||
          (!has_size && is_known_to_be_alone(scheme, variables)));
}

bool is_candidate(const Scheme& scheme, const os::Variables& variables,
                  std::optional<Launcher> named, os::Lineage lineage) {
  if (!is_present(scheme, variables) || is_mere_echo(scheme, variables)) return false;
  if (named) return scheme.launcher == named;
  if (scheme.launcher != Launcher::slurm) return !is_imitated(scheme, variables);
  return !(is_command_of_slurm_shell(variables, lineage) && shows_several_ranks(scheme, variables));
}

[[noreturn]] void throw_unsupported(const Scheme& scheme, const os::Variables& variables) {
  throw Error(fmt::format(
      "{}={} shows that {} started this process, and shoal cannot form a job from its variables. "
      "Set RANK and WORLD_SIZE in each process, or use another launcher. To run each process "
      "alone, pass the launcher \"none\" to setup().",
      scheme.rank, value_of(variables, scheme.rank), scheme.title));
}

}  // namespace

Placement detect(const os::Variables& variables, std::optional<Launcher> named, int pid,
                 os::Lineage lineage) {
  if (named == Launcher::none) return {};
  bool any_claimed = false;
  std::optional<Placement> alone;
  for (const Scheme& scheme : schemes) {
    if (!is_candidate(scheme, variables, named, lineage)) continue;
    if (alone && !is_inside(*alone, scheme, variables)) continue;
    if (is_claimed(scheme, variables, pid, named.has_value()) ||
        echoes_a_claimed_place(scheme, variables, pid)) {
      any_claimed = true;
    } else if (scheme.is_supported) {
      Placement place = Reader(scheme, variables).read();
      if (place.size > 1 || !place.knows_its_size || named) return place;
      alone = std::move(place);
    } else {
      throw_unsupported(scheme, variables);
    }
  }
  if (alone) return *alone;
  if (named && !any_claimed) throw_absent(*named);
  return {.hint = std::string(hint_for_single_process(variables))};
}

// A container's runtime may stand between the two, with an environment of its own. But the
// launcher has made the socket by which MPI would reach it.
int launcher_process(const Placement& place, const os::Variables& variables) {
  const auto socket = os::parse_integer<int>(value_of(variables, "PMI_FD"));
  const auto maker =
      socket && place.launcher == Launcher::mpi ? os::maker_of_socket(*socket) : std::nullopt;
  if (maker && (*maker == 0 || os::is_ancestor(*maker))) return *maker;
  const std::string& name = place.rank_variable;
  return os::ancestor_without(name + "=" + place.evidence.at(name));
}

std::string claim_all(const os::Variables& variables, int pid) {
  std::string claims(value_of(variables, claims_variable));
  for (const Scheme& scheme : schemes) {
    if (!is_present(scheme, variables)) continue;
    const std::string claim = fmt::format("{}:{}", pid, mark_of(scheme, variables));
    if (std::ranges::count(os::split(claims), claim) > 0) continue;
    claims += claims.empty() ? claim : " " + claim;
  }
  return claims;
}

}  // namespace shoal::env
