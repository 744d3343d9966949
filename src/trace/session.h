#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "os/output_file.h"
#include "trace/recorder.h"

namespace shoal::trace {

/// A process's place among those that share their trace files.
struct Company {
  std::uint64_t id;  ///< The same for all of them, and for no other job.
  int rank;
  int node = 0;
  bool has_strangers = false;  ///< Whether the job's other nodes have other ids.
};

/// Only a process's first call counts.
void introduce(const Company& company);

/// This process's part of a trace. It needs nothing from the other ranks, so it cannot hang on
/// them: each adds its own events to the file as it finishes.
class Session {
 public:
  /// Opens the file, and starts to record.
  Session(const std::filesystem::path& path, std::uint64_t most_events);

  /// `fallback` stands in if nobody has called introduce(). Does nothing in a forked child.
  void finish(const std::optional<Company>& fallback);

 private:
  os::OutputFile file_;
  std::uint64_t round_;  ///< How often this process has traced to that path.
  std::uint32_t generation_;
  double start_ = os::now();
  Buffer buffer_;
  std::optional<Subscription> subscription_;
};

/// The trace of `shoal run`, into which all its descendants record.
class JobTrace {
 public:
  JobTrace(const std::filesystem::path& path, int ranks);

  /// The value for address_variable.
  [[nodiscard]] std::string address() const { return buffer_.address(); }
  /// A job that failed before it recorded anything leaves an earlier trace in place.
  void write(bool has_failed);

 private:
  os::OutputFile file_;
  double start_ = os::now();
  Buffer buffer_;
};

}  // namespace shoal::trace
