#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "os/function_ref.h"
#include "os/last_words.h"
#include "os/output_file.h"
#include "trace/buffer.h"

// A process's part of a trace file. The process writes it, or if it is killed a helper does.
namespace shoal::trace {

/// A process's place among those that share their trace files.
struct Company {
  std::uint64_t id;  ///< The same for all of them, and for no other job.
  int rank;
  int node = 0;
  bool has_strangers = false;  ///< Whether the job's other nodes have other ids.
};

struct Part {
  std::optional<Company> company;
  std::uint64_t round;  ///< How often the process has traced to that path.
  double start;
  double reference;  ///< As for entries_of().
};

inline constexpr std::uint32_t finished_ring = 0;
inline constexpr std::uint32_t unfinished_ring = 1;

os::FileKind trace_kind();
std::string opening_of(std::uint64_t id, std::uint64_t round);

/// `before_writing` runs once all is ready.
void write_part(os::OutputFile& file, const Part& part, Recording recording,
                os::FunctionRef<void()> before_writing);

/// The helper, for as long as this lives. A forked child must not destroy it.
class Rescuer {
 public:
  /// `command` is the `shoal` program.
  Rescuer(const std::string& command, const std::filesystem::path& path, const Buffer& buffer,
          const Part& part);
  Rescuer(const Rescuer&) = delete;
  Rescuer& operator=(const Rescuer&) = delete;
  ~Rescuer();

  void update(const Part& part) const;

 private:
  os::Fd socket_;
  int pid_;
  std::optional<os::LastWords> last_words_;
};

/// The command's first argument, for it to call rescue() with the second.
inline constexpr std::string_view rescue_option = "--rescue-trace";
void rescue(const std::filesystem::path& path);

}  // namespace shoal::trace
