#include "os/streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "os/text.h"

namespace shoal::os {

void fill_standard_streams() {
  for (int fd = 0; fd <= standard_error; ++fd) {
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) throw_errno("open /dev/null");
  }
}

void drop_input_if_in_background() {
  const int foreground = tcgetpgrp(STDIN_FILENO);
  if (foreground < 0 || foreground == getpgrp()) return;
  close(STDIN_FILENO);
  fill_standard_streams();
}

bool is_terminal(int fd) { return isatty(fd) != 0; }

bool are_same_file(int first, int second) {
  struct stat one{};
  struct stat other{};
  return fstat(first, &one) == 0 && fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

Pipe make_pipe_like(int destination, std::size_t margin) {
  winsize size{};
  if (ioctl(destination, TIOCGWINSZ, &size) != 0) return make_pipe();
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Fd outside(posix_openpt(flags));
  if (!outside || unlockpt(outside.get()) != 0) return make_pipe();
  Fd inside(ioctl(outside.get(), TIOCGPTPEER, flags));
  termios settings{};
  if (!inside || tcgetattr(inside.get(), &settings) != 0) return make_pipe();
  settings.c_oflag &= ~static_cast<tcflag_t>(OPOST);  // The real terminal translates newlines.
  tcsetattr(inside.get(), TCSANOW, &settings);
  if (size.ws_col > margin) size.ws_col -= static_cast<unsigned short>(margin);
  ioctl(inside.get(), TIOCSWINSZ, &size);
  return {std::move(outside), std::move(inside)};
}

void close_all_but(const std::set<int>& kept) {
  std::vector<int> all;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    all.push_back(parse_integer<int>(entry.path().filename().native()).value_or(-1));
  for (const int fd : all) {
    if (!kept.contains(fd)) close(fd);
  }
}

Fd open_to_append(const std::filesystem::path& path) {
  std::error_code shown_by_open;
  std::filesystem::create_directories(path.parent_path(), shown_by_open);
  const std::string what = "write " + path.string();
  return checked_fd(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), what);
}

}  // namespace shoal::os
