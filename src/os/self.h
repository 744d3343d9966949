#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "os/fd.h"

namespace shoal::os {

int process_id();
/// Costs a system call only the first time in a thread.
int thread_id();

/// As `ps` shows it. For a process with one thread.
std::string process_name();
void set_process_name(const std::string& name);

/// Equal for processes that mean the same by a process id. Zero if unknown.
std::uint64_t pid_namespace();

/// Equal for processes that can share memory and watch each other.
std::uint64_t machine_id();

/// A number that differs in a forked child. Reading it costs no system call.
std::uint32_t fork_generation();

/// Guards process-wide tables, never across a wait. A fork never inherits it locked.
std::mutex& process_mutex();

/// Keeps `fd` open for as long as this process lives. Forked children do not inherit it. A process
/// holds one such descriptor at most.
void hold_for_life(Fd fd);

/// From the kernel, so that forked processes differ.
std::uint64_t random_bits();

/// Starts a thread that leaves all signals to the program's own threads. If the thread makes calls
/// on groups, `has_work` says whether any are left to make. It must not wait, even for a lock.
std::thread start_thread(const char* name, std::function<void()> body,
                         std::function<bool()> has_work = {});

struct OwnThread {
  int id;
  bool has_work;
};

/// The running threads from start_thread().
std::vector<OwnThread> own_threads();

/// Whether start_thread() started this thread.
bool on_own_thread();

/// Runs `handler` with the exit status when this process exits, but not when a forked child does.
void at_exit(std::function<void(int)> handler);

/// Makes this process exit with status 1 where it would have with 0.
void fail_at_exit();

}  // namespace shoal::os
