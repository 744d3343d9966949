#include "os/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "os/guardian.h"
#include "os/limits.h"
#include "os/self.h"

namespace shoal::os {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool prepare_child(const Command& command, int parent, const std::array<int, 3>& streams) {
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  if (!die_with(parent) || setpgid(0, 0) != 0) return false;
  if (command.cpus && !bind_to(*command.cpus)) return false;
  if (command.open_files) set_open_files(*command.open_files);
  return dup2(streams[0], STDIN_FILENO) >= 0 && dup2(streams[1], STDOUT_FILENO) >= 0 &&
         dup2(streams[2], STDERR_FILENO) >= 0;
}

}  // namespace

void become(std::vector<std::string> arguments) {
  const std::vector<char*> argv = pointers_to(arguments);
  execvp(argv[0], argv.data());
  const int code = errno;
  throw SpawnError(
      fmt::format("cannot run {}: {}", arguments[0], std::generic_category().message(code)),
      code == ENOENT);
}

int spawn(const Command& command, const Fd& output, const Fd& error) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables;
  for (const auto& [name, value] : command.variables) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(variables);

  const Fd nothing = checked_fd(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  const std::array streams{command.keeps_input ? STDIN_FILENO : nothing.get(), output.get(),
                           error.get()};
  // Closes on a successful exec, and otherwise carries errno.
  Pipe report = make_pipe();
  const int parent = getpid();
  const int pid = fork_process();
  if (pid == 0) {
    if (prepare_child(command, parent, streams)) execvpe(argv[0], argv.data(), envp.data());
    write_all(report.write_end.get(), std::string(1, static_cast<char>(errno)));
    _exit(127);
  }
  report.write_end = {};
  const std::string failure = read_some(report.read_end.get());
  if (failure.empty()) return pid;
  waitpid(pid, nullptr, 0);
  const int code = static_cast<unsigned char>(failure[0]);
  throw SpawnError(
      fmt::format("cannot run {}: {}", arguments[0], std::generic_category().message(code)),
      code == ENOENT);
}

int fork_process() {
  std::fflush(nullptr);  // The child would write it again.
  const int pid = fork();
  if (pid < 0) throw_errno("start a process");
  return pid;
}

void leave_running(const std::string& name, FunctionRef<void()> body) {
  if (fork_process() > 0) return;
  set_process_name(name);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGPIPE);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  try {
    body();
  } catch (const std::exception& error) {
    warn(error.what());
  }
  _exit(0);
}

void exit_child(int status) {
  std::fflush(nullptr);
  _exit(status);
}

void exit_now(int status) { _exit(status); }

std::optional<Collected> collect_child(std::optional<int> pid) {
  int status = 0;
  const int ended = waitpid(pid.value_or(-1), &status, WNOHANG);
  if (ended <= 0) return std::nullopt;
  return Collected{ended, Ending::from_wait_status(status)};
}

void end_child(int pid) {
  if (kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
}

void continue_child(int pid) {
  siginfo_t stop{};
  waitid(P_PID, static_cast<id_t>(pid), &stop, WSTOPPED | WNOHANG | WNOWAIT);
  if (stop.si_pid == pid) kill(pid, SIGCONT);
}

std::optional<Pause> next_pause() {
  siginfo_t change{};
  if (waitid(P_ALL, 0, &change, WSTOPPED | WCONTINUED | WNOHANG) != 0 || change.si_pid == 0) {
    return std::nullopt;
  }
  return Pause{change.si_pid, change.si_code != CLD_CONTINUED};
}

}  // namespace shoal::os
