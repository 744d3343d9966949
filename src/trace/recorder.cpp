#include "trace/recorder.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <vector>

#include "os/environment.h"
#include "os/self.h"
#include "os/text.h"

namespace shoal::trace {
namespace {

// Under os::process_mutex(). Never destroyed: threads may record while the process exits.
std::vector<Subscription*>& subscriptions() {
  static auto& all = *new std::vector<Subscription*>;
  return all;
}

}  // namespace

void record(const Event& event) noexcept {
  const std::scoped_lock lock(os::process_mutex());
  bool is_wanted = false;
  for (Subscription* each : subscriptions()) {
    if (each->generation_ != os::fork_generation()) continue;
    each->ring_.push(event);
    is_wanted = true;
  }
  if (!is_wanted) detail::is_on.store(false, std::memory_order_relaxed);
}

void record_unfinished(const Event& event) noexcept {
  const std::scoped_lock lock(os::process_mutex());
  for (Subscription* each : subscriptions()) {
    if (each->for_unfinished_ && each->generation_ == os::fork_generation()) {
      each->for_unfinished_->push(event);
    }
  }
}

Subscription::Subscription(Ring ring, std::optional<Ring> for_unfinished)
    : ring_(std::move(ring)),
      for_unfinished_(std::move(for_unfinished)),
      generation_(os::fork_generation()) {
  const std::scoped_lock lock(os::process_mutex());
  subscriptions().push_back(this);
  detail::is_on.store(true, std::memory_order_relaxed);
}

Subscription::~Subscription() {
  const std::scoped_lock lock(os::process_mutex());
  std::erase(subscriptions(), this);
  detail::is_on.store(!subscriptions().empty(), std::memory_order_relaxed);
}

void follow_launcher() {
  static std::atomic<int> tried_in{0};
  if (tried_in.exchange(os::process_id(), std::memory_order_relaxed) == os::process_id()) return;
  const os::Variables variables = os::environment();
  const std::string_view address = os::value_of(variables, address_variable);
  if (address.empty()) return;
  try {
    auto ring =
        Buffer::open(address).claim(os::parse_integer<int>(os::value_of(variables, "SHOAL_RANK")));
    if (!ring) throw Error("the trace has no room for more processes");
    std::ignore = new Subscription(std::move(*ring));  // For life.
  } catch (const Error& error) {
    os::warn(
        fmt::format("process {} is left out of the trace: {}", os::process_id(), error.what()));
  }
}

}  // namespace shoal::trace
