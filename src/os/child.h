#pragma once

#include <shoal/error.h>

#include <optional>
#include <string>
#include <vector>

#include "os/environment.h"
#include "os/process.h"

// Starting and collecting children, for a single-threaded process.
namespace shoal::os {

struct Command {
  std::vector<std::string> arguments;  ///< The first is looked up in this process's PATH.
  Variables variables{};
  bool keeps_input = false;  ///< Otherwise it reads /dev/null.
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
/// process dies.
int spawn(const Command& command);

struct Collected {
  int pid;
  Ending ending;
};

/// Collects child `pid`, or any child without one, if it has ended.
std::optional<Collected> collect_child(std::optional<int> pid = std::nullopt);

}  // namespace shoal::os
