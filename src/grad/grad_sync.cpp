#include <fmt/format.h>
#include <shoal/grad_sync.h>

#include <stdexcept>

#include "grad/engine.h"

namespace shoal {

GradSync::GradSync(const std::vector<ConstBuffer>& params, const Group& group,
                   const GradOptions& options) {
  std::vector<grad::Parameter> flat;
  flat.reserve(params.size());
  for (const ConstBuffer& param : params) flat.push_back({param.dtype, {param.count}});
  engine_ = grad::Engine::create(*comm::GroupAccess::unwrap(group), flat, options);
}

std::size_t GradSync::size() const noexcept { return engine_->size(); }

Buffer GradSync::grad(std::size_t index, DType dtype) const {
  const Buffer buffer = engine_->gradient(index);
  if (buffer.dtype == dtype) return buffer;
  throw std::invalid_argument(fmt::format("grad: gradient {} is {}, not {}.", index,
                                          kernels::name_of(buffer.dtype), kernels::name_of(dtype)));
}

void GradSync::ready(std::size_t index) const { engine_->ready(index); }
void GradSync::wait(std::size_t index) const { engine_->wait(index); }
void GradSync::wait() const { engine_->end_step(); }
GradStats GradSync::stats() const { return engine_->stats(); }

}  // namespace shoal
