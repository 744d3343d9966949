// Any file gives costs that are finite and not negative, or an error that names it.
#include <cmath>
#include <stdexcept>

#include "fuzz.h"
#include "sched/cost_file/cost_file.h"

namespace shoal::test {
namespace {

void try_format(std::string_view text, const sched::CostFormat& format) {
  try {
    const sched::Costs costs = sched::parse_costs("costs.csv", text, format).costs;
    require(costs.count() > 0 && costs.count() <= text.size());
    require(std::isfinite(costs.total()) && costs.total() >= 0);
    require(std::isfinite(costs.variation()));
  } catch (const std::invalid_argument& error) {
    require(std::string_view(error.what()).starts_with("costs.csv"));
  }
}

}  // namespace

void try_input(std::string_view input) {
  try_format(input, {});
  try_format(input, {.column = "2", .decimal = ","});
  try_format(input, {.column = "seconds", .decimal = "."});
  try_format(input, {.separator = " "});
}

}  // namespace shoal::test
