#pragma once

#include <string>
#include <string_view>

#include "trace/buffer.h"

// The JSON trace format that Perfetto and Chrome read. A file is an opening, the entries of any
// number of recordings, and a closing.
namespace shoal::trace {

/// `label` is for whoever reads the file's first bytes.
std::string opening(std::string_view label);
/// Whether `text` starts as every opening does.
bool is_opening(std::string_view text);
inline constexpr std::string_view closing = "\n]}\n";

/// Times follow the wall clock, so that nodes line up. Zero is a round time some days before
/// `reference`, which is a time of os::now() that all processes of a file roughly agree on.
std::string entries_of(const Recording& recording, double reference);

}  // namespace shoal::trace
