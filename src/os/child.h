#pragma once

#include <shoal/error.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "os/cpus.h"
#include "os/environment.h"
#include "os/function_ref.h"
#include "os/process.h"

// Starting and collecting children.
namespace shoal::os {

struct Command {
  std::vector<std::string> arguments;  ///< The first is looked up in this process's PATH.
  Variables variables{};
  bool keeps_input = false;  ///< Otherwise it reads /dev/null.
  std::optional<CpuMask> cpus{};
  std::optional<std::uint64_t> open_files{};  ///< Its soft limit.
};

/// A program that could not be started.
class SpawnError : public Error {
 public:
  SpawnError(const std::string& message, bool missing) : Error(message), missing_(missing) {}

  /// The status that a shell would report.
  [[nodiscard]] int shell_status() const { return missing_ ? 127 : 126; }

 private:
  bool missing_;
};

/// Starts `command` as the leader of a new process group, and returns its id. It is killed if this
/// process, which must have one thread, dies.
int spawn(const Command& command, const Fd& output, const Fd& error);

/// Runs a program in place of this one. Throws SpawnError if it cannot.
[[noreturn]] void become(std::vector<std::string> arguments);

/// Returns zero in the child. Throws if there is none.
int fork_process();

/// Runs `body` in a forked child that is called `name`, and that nobody waits for. Signals act on
/// it as on a new program, except that it never gets SIGPIPE.
void leave_running(const std::string& name, FunctionRef<void()> body);

/// Ends a forked child without the exit handlers of its parent.
[[noreturn]] void exit_child(int status);

/// Like that, and leaves the C library's buffers unwritten.
[[noreturn]] void exit_now(int status);

struct Collected {
  int pid;
  Ending ending;
};

/// Collects child `pid`, or any child without one, if it has ended.
std::optional<Collected> collect_child(std::optional<int> pid = std::nullopt);

/// Kills child `pid`, and collects it.
void end_child(int pid);

/// Continues child `pid` if a signal has stopped it.
void continue_child(int pid);

struct Pause {
  int pid;
  bool has_begun;  ///< Or else it has ended.
};

/// A child that a signal has stopped or continued since it was last returned.
std::optional<Pause> next_pause();

}  // namespace shoal::os
