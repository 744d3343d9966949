#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/fd.h"

namespace shoal::os {

/// How a process ended.
struct Ending {
  int signal = 0;  ///< The signal that killed it, or zero.
  int code = 0;    ///< Otherwise, its exit code.

  static Ending from_wait_status(int status);

  [[nodiscard]] bool clean() const { return signal == 0 && code == 0; }

  /// The status that a shell would report.
  [[nodiscard]] int shell_status() const { return signal != 0 ? 128 + signal : code; }

  /// Such as "was killed by SIGKILL" or "exited with status 3".
  [[nodiscard]] std::string describe() const;
};

/// Such as "SIGTERM".
std::string signal_name(int signal);

/// Whether its main thread computes or waits for a disk, rather than for an event.
bool is_active(int pid);

/// False if that is unknown. For signals below 32.
bool ignores_signal(int pid, int signal);

std::vector<int> children_of(int pid);

/// A word in a process's memory, which tells it from a later process with the same id.
struct Birthmark {
  std::uint64_t address;
  std::uint64_t value;
};

/// Fills `to` from `address` in process `pid`. Returns false if the kernel refuses, as it does in
/// most containers, or if that process has gone.
bool read_memory_of(int pid, Birthmark mark, std::uint64_t address, std::span<std::byte> to);

/// This process's nearest ancestor that was not started with `setting`, such as "RANK=1", in its
/// environment.
int ancestor_without(std::string_view setting);

int parent_id();
bool is_ancestor(int pid);

/// The leaders of a process's group and session.
struct Lineage {
  int group;
  int session;
};
Lineage own_lineage();

/// Watches any process, child or not. It uses a pidfd, because a socket or pipe would stay open in
/// the process's forked children. Without pidfds, or short of descriptors, it reads /proc.
class Process {
 public:
  /// Watchers of the same live process share one descriptor.
  static std::shared_ptr<const Process> watch(int pid);

  explicit Process(int pid);

  /// The positions of those that have ended. Null entries are skipped.
  static std::vector<std::size_t> ended(std::span<const std::shared_ptr<const Process>> processes);

  /// Becomes readable when the process ends. Negative if there is none.
  [[nodiscard]] int fd() const { return pidfd_.get(); }

  /// How an ended process ended. Before Linux 6.15 that is lost once its parent has collected it.
  [[nodiscard]] std::optional<Ending> ending() const;

 private:
  int pid_;
  Fd pidfd_;
};

}  // namespace shoal::os
