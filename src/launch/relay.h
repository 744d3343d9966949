#pragma once

#include <array>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "launch/launch.h"
#include "launch/lines.h"
#include "os/fd.h"

namespace shoal::launch {

/// Passes the ranks' output on to this process's own and to their logs: in whole lines, and
/// progress bars as they move.
class Relay {
 public:
  explicit Relay(const Job& job);

  [[nodiscard]] std::uint64_t descriptors_per_rank() const;

  /// Returns the standard output and error for the next rank.
  std::array<os::Fd, 2> add_rank();

  /// Relays until `orders` closes, and then what is left. What was written to `orders` is printed
  /// last, as a line of shoal's own. Returns false if output was lost, as on a full disk.
  bool run(const os::Fd& orders);

  /// Whether, after run(), some process still has a rank's output or errors open.
  [[nodiscard]] bool has_writers() const;

  /// Relays until none has, in a process that does nothing else. It keeps open only what they can
  /// still reach, so that a reader sees the end when it would without shoal in between.
  void run_to_the_end();

 private:
  struct Stream {
    os::Fd fd;
    std::size_t rank;
    int destination;
    LineBuffer buffer{};
    os::Clock::time_point line_start{};  ///< Of the unfinished line.
    os::Clock::time_point last_read{};
  };

  struct Log {
    os::Fd file;
    LineMerger merger{};
  };

  bool read_ready(const os::Fd& orders, os::Seconds timeout);
  os::Seconds show_stale_lines();
  [[nodiscard]] bool may_show_any_line(const Stream& stream) const;
  [[nodiscard]] std::set<int> descriptors_in_use() const;
  [[nodiscard]] std::string tag_of(std::size_t rank) const;
  void drain(std::size_t number);
  std::size_t read(std::size_t number);
  void pass_on(std::size_t number, std::string_view text);
  void note_loss(std::string_view what);
  LineMerger& merger_for(int destination);

  const Job& job_;
  std::vector<Stream> streams_;
  std::vector<Log> logs_;
  std::array<LineMerger, 2> mergers_;
  std::string loss_;  ///< The first write that failed.
  std::array<bool, 2> is_terminal_;
  bool one_destination_;  ///< Standard output and error go to the same place.
};

}  // namespace shoal::launch
