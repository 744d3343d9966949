#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace shoal::test {

/// Each fuzzer defines this. libFuzzer reports a crash, a leak, a hang or an exception in it.
void try_input(std::string_view input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

/// The parts of `input` between null bytes, and then empty ones up to `count`.
inline std::vector<std::string_view> parts_of(std::string_view input, std::size_t count) {
  std::vector<std::string_view> parts(count);
  for (std::string_view& part : parts) {
    part = &part == &parts.back() ? input : input.substr(0, input.find('\0'));
    input.remove_prefix(std::min(part.size() + 1, input.size()));
  }
  return parts;
}

}  // namespace shoal::test

// NOLINTNEXTLINE(misc-definitions-in-headers, readability-identifier-naming): a fuzzer is one file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  shoal::test::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
