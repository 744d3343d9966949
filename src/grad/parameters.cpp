#include "grad/parameters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "comm/objects.h"
#include "kernels/dtype.h"

namespace shoal::grad {
namespace {

std::vector<std::string> describe(std::span<const Parameter> params, const GradOptions& options) {
  std::vector<std::string> lines{
      fmt::format("{} parameters", params.size()),
      fmt::format("bucket_bytes={}",
                  options.bucket_bytes ? std::to_string(*options.bucket_bytes) : "auto"),
      fmt::format("order={}", options.order == GradOrder::forward ? "forward" : "backward")};
  for (std::size_t index = 0; index < params.size(); ++index) {
    lines.push_back(fmt::format("{}[{}] as parameter {}", kernels::name_of(params[index].dtype),
                                fmt::join(params[index].shape, ", "), index));
  }
  return lines;
}

}  // namespace

std::vector<ConstBuffer> check_parameters(std::span<const Parameter> params,
                                          const GradOptions& options) {
  if (options.bucket_bytes == 0U) {
    throw std::invalid_argument("GradSync: bucket_bytes must be at least 1.");
  }
  std::vector<ConstBuffer> sizes;
  for (const auto& [dtype, shape] : params) {
    if (!kernels::is_valid(dtype) || !kernels::supports(dtype, Op::avg)) {
      throw std::invalid_argument(fmt::format(
          "GradSync: parameter {} is {}, but a gradient must be floating or complex.", sizes.size(),
          kernels::is_valid(dtype) ? kernels::name_of(dtype) : "of an unknown dtype"));
    }
    sizes.emplace_back(nullptr, comm::empty_signature(dtype, shape).count, dtype);
  }
  return sizes;
}

void compare_parameters(comm::Communicator& group, std::span<const Parameter> params,
                        const GradOptions& options) {
  const std::vector<std::string> mine = describe(params, options);
  const auto first = comm::GroupAccess::wrap(group.shared_from_this()).broadcast_object(mine);
  group.run({.operation = comm::Operation::grad_sync}, [&](comm::Collectives& all) {
    const auto [own, theirs] = std::ranges::mismatch(mine, first);
    if (own == mine.end()) return all.barrier();
    all.channel().fail(
        comm::FailureKind::mismatch, group.rank(),
        fmt::format("rank {} passed {}, but rank 0 passed {}.\nEvery rank must pass the "
                    "same shapes, dtypes and options.",
                    group.rank(), *own, *theirs));
  });
}

}  // namespace shoal::grad
