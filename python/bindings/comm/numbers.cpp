// The core's half of _comm/numbers.py.
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "bindings/comm/dispatch.h"
#include "comm/objects.h"

namespace shoal::python {
namespace {

struct Combined {
  std::array<double, 2> mine;
  std::string exact;
  std::array<double, 2> total{};
  comm::GatheredBytes entries{};
};

// The result is the reduced value and mark, and if that is NaN each rank's own two and `exact`.
nb::object combine(const Group& group, std::string_view name, nb::handle root, nb::handle op_value,
                   double value, double mark, const nb::bytes& exact, Truth background) {
  const Op op = to_op(name, op_value);
  const auto* spelling = std::ranges::find(comm::spellings, name, &comm::Spelling::name);
  const comm::Signature signature{
      .operation = static_cast<comm::Operation>(spelling - comm::spellings.begin()),
      .form = comm::Form::number,
      .op = op,
      .root = to_root(group, name, root)};
  const auto state =
      std::make_shared<Combined>(Combined{{value, mark}, {exact.c_str(), exact.size()}});
  const auto body = [state, op](comm::Collectives& all) {
    all.reduce(Buffer(state->mine), Buffer(state->total),
               kernels::supports(DType::float64, op) ? op : Op::sum, std::nullopt);
    if (all.channel().only_starts() || !std::isnan(state->total[1])) return;
    const std::array parts{comm::View::bytes_of(state->mine), comm::View::bytes_of(state->exact)};
    state->entries = comm::gather_uneven(all, comm::View::joined(parts));
  };
  const auto make = [state] {
    nb::list entries;
    const auto* next = static_cast<const char*>(state->entries.data.get());
    for (const std::size_t length : state->entries.lengths) {
      entries.append(nb::bytes(std::exchange(next, next + length), length));
    }
    return nb::make_tuple(state->total[0], state->total[1], entries);
  };
  return dispatch(group, signature, body, make, background, {},
                  comm::Communicator::Start::early_and_may_go_on);
}

}  // namespace

void bind_numbers(nb::class_<Group>& group) {
  const auto plain = nb::arg();
  group.def("combine", combine, plain, plain, plain, plain, plain, plain, nb::arg().none());
}

}  // namespace shoal::python
