#include "support/campaign.h"

#include <gtest/gtest.h>

#include <thread>

#include "os/environment.h"
#include "os/text.h"

namespace shoal::test {

void Dice::sleep_up_to(int microseconds) {
  std::this_thread::sleep_for(std::chrono::microseconds(below(microseconds)));
}

void for_each_seed(const std::function<void(std::uint64_t)>& suffer) {
  const auto setting = [variables = os::environment()](const char* name, std::uint64_t usual) {
    const std::string_view text = os::value_of(variables, name);
    const auto number = os::parse_integer<std::uint64_t>(text);
    EXPECT_TRUE(text.empty() || number) << name << " must be a number";
    return number.value_or(usual);
  };
  const std::uint64_t first = setting("SHOAL_TEST_SEED", 1);
  const std::uint64_t end = first + setting("SHOAL_TEST_FAULTS", 60);
  for (std::uint64_t seed = first; seed < end && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    suffer(seed);
  }
}

}  // namespace shoal::test
