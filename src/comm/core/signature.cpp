#include "comm/core/signature.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "kernels/dtype.h"

namespace shoal::comm {
namespace {

std::string list_extents(Form form, std::span<const std::uint64_t> extents, std::size_t count) {
  std::vector<std::string> items;
  for (const std::uint64_t extent : extents) {
    items.push_back(form == Form::list ? describe_list_extent(extent) : std::to_string(extent));
  }
  if (count > extents.size()) items.push_back(fmt::format("and {} more", count - extents.size()));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string describe_form(const Fingerprint& call, const std::string& extents) {
  const std::string_view dtype = kernels::name_of(call.dtype);
  switch (call.form) {
    case Form::flat:
      return describe_array(call.dtype, call.count, call.shape());
    case Form::shaped:
      return fmt::format("{}{}", dtype, extents);
    case Form::counted:
      return fmt::format("{}, counts={}", dtype, extents);
    case Form::list:
      return extents;
    case Form::rows:
      return fmt::format("rows of {}{}", dtype, extents);
    case Form::number:
      return "a number";
    default:
      return std::string(dtype);
  }
}

}  // namespace

std::uint64_t bytes_of(const Signature& signature) {
  if (signature.form == Form::none) return 0;
  const auto& counts = signature.extents;
  const std::uint64_t count = signature.form == Form::counted
                                  ? std::accumulate(counts.begin(), counts.end(), std::uint64_t{0})
                                  : signature.count;
  return count * kernels::size_of(signature.dtype);
}

std::string describe(const Description& description) {
  const auto& [call, extent_count, room] = description;
  const auto extents = std::span(room).first(std::min<std::size_t>(extent_count, room.size()));
  const Spelling& spelling = spelling_of(call.operation);
  std::vector<std::string> arguments;
  if (call.form != Form::none) {
    arguments.push_back(describe_form(call, list_extents(call.form, extents, extent_count)));
  }
  if (spelling.rooted) arguments.push_back(fmt::format("root={}", call.root));
  if (spelling.reduces) arguments.push_back(fmt::format("op={}", kernels::name_of(call.op)));
  return fmt::format("{}({})", spelling.name, fmt::join(arguments, ", "));
}

}  // namespace shoal::comm
