#pragma once

#include <filesystem>
#include <set>

#include "os/fd.h"

// Standard streams, and what stands in for them in a child.
namespace shoal::os {

inline constexpr int standard_output = 1;
inline constexpr int standard_error = 2;

/// Opens /dev/null as any standard stream that is closed, so that no other descriptor takes its
/// place.
void fill_standard_streams();

/// Replaces standard input with /dev/null if it is a terminal that another job has in the
/// foreground.
void drop_input_if_in_background();

bool is_terminal(int fd);
bool are_same_file(int first, int second);

/// A pipe; or, if `destination` is a terminal, a pseudo-terminal that is `margin` columns
/// narrower, so that the writer keeps its colours and line buffering.
Pipe make_pipe_like(int destination, std::size_t margin);

/// Closes every other descriptor of this process, whose owners must not use them again.
void close_all_but(const std::set<int>& kept);

/// Makes the file and its directory if need be.
Fd open_to_append(const std::filesystem::path& path);

}  // namespace shoal::os
