#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/communicator.h"

namespace shoal::comm {

struct JoinRequest {
  std::string key;  ///< The same on all members, and used by no other group that is forming.
  int rank = 0;
  int size = 1;
  std::string name = "world";  ///< For messages.
  Timeouts timeouts{};
  std::optional<AddressMap> address_map{};  ///< Without one, all ranks are on this machine.
  std::optional<Tuning> tuning{};           ///< For tests, in place of the automatic choice.
  std::vector<Place> places{};              ///< The same, for the ranks of this node.
  std::function<void()> watch{};            ///< Runs now and then, and throws to stop waiting.
  /// Whether this process stays that rank until it ends. Any other that claims it is then refused.
  bool for_life = false;
  std::function<void(Collectives&)> introduce{};  ///< Further collectives, as part of joining.
};

/// Forms a group of the processes that make the same request with different ranks.
///
/// On each node, the lowest rank makes the shared memory and hands it to the others as they arrive.
/// They wait for the rest in there, so each of them can name a rank that dies or never comes.
std::shared_ptr<Communicator> join(const JoinRequest& request);

}  // namespace shoal::comm
