#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "os/cpus.h"
#include "os/environment.h"

namespace shoal::env {

/// The threads that `masks[rank]` is worth, and at least 1. Each CPU is split among the ranks that
/// may run on it, so a rank that is bound to CPUs of its own keeps them all. `quota` is for all.
int thread_share(std::span<const os::CpuMask> masks, std::size_t rank, std::optional<int> quota);

/// How many CPUs are this process's to keep busy, for a rank or a pool's worker and its children.
inline constexpr std::string_view share_variable = "SHOAL_CPU_SHARE";

/// What is a rank's of the `usable` CPUs, before the `ranks` of its node have compared their masks.
/// If its launcher has more CPUs than it is `allowed`, that has bound it to a part of them.
struct NodeCpus {
  int usable;
  int allowed;
  int of_launcher;
  std::optional<int> quota{};
};
int guess_share(const NodeCpus& cpus, int ranks);

/// This process's part of the CPUs, also in a rank that has not called setup().
int own_cpus();

/// The variables that numeric libraries read when they load.
std::span<const std::string_view> thread_variables();

struct ThreadPlan {
  enum class Source : std::uint8_t {
    untouched,  ///< A single process that nobody has limited.
    argument,
    user,  ///< A variable that the user set.
    share,
  };

  Source source = Source::untouched;
  std::optional<int> threads{};
  os::Variables changes{};  ///< To be set.
  bool exact = false;  ///< Whether a loaded library that runs fewer threads takes the limit too.
};

/// Chooses between the program's `argument`, the user's variables and a rank's `share`, in that
/// order. Only the argument overrides a variable that the user set. A single process has no share.
ThreadPlan plan_threads(const os::Variables& variables, std::optional<int> argument,
                        std::optional<int> share);

/// Sets the variables, and tells the libraries that have read them already.
void apply(const ThreadPlan& plan);

/// Ends this thread's idle OpenMP threads. In a forked child, GNU OpenMP would wait for them.
void prepare_to_fork();

}  // namespace shoal::env
