#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "os/output_file.h"
#include "trace/recorder.h"
#include "trace/rescue.h"

namespace shoal::trace {

/// Only a process's first call counts.
void introduce(const Company& company);

/// This process's part of a trace. It needs nothing from the other ranks, so it cannot hang on
/// them: each adds its own events to the file as it finishes.
class Session {
 public:
  /// Opens the file, and starts to record. `fallback` stands in unless somebody calls introduce().
  /// With `command`, the `shoal` program, the part is also written if this process is killed.
  Session(const std::filesystem::path& path, std::uint64_t most_events,
          const std::optional<Company>& fallback, const std::optional<std::string>& command);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { dismiss_rescuer(); }

  /// Does nothing in a forked child.
  void finish();

 private:
  friend void introduce(const Company& company);

  void dismiss_rescuer();

  os::OutputFile file_;
  std::uint32_t generation_;
  Part part_;  ///< Under os::process_mutex(), like the next.
  std::unique_ptr<Rescuer> rescuer_;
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
