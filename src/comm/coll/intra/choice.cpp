#include "comm/coll/intra/choice.h"

#include <array>

namespace shoal::comm {
namespace {

constexpr std::array<std::string_view, 10> algorithm_names{
    "meeting", "whole",  "sliced",  "scattered", "chain",
    "ahead",   "staged", "relayed", "pulled",    "slots"};

constexpr unsigned bit_of(Operation operation) { return 1U << static_cast<unsigned>(operation); }

struct Rule {
  unsigned operations;
  bool (*applies)(const Channel& channel, std::size_t bytes);
  Algorithm algorithm;
  bool suits_a_part = true;
};

bool always(const Channel& /*channel*/, std::size_t /*bytes*/) { return true; }

bool fits_one_round(const Channel& channel, std::size_t bytes) {
  return bytes <= channel.tuning().whole_limit;
}

bool fills_a_chain(const Channel& channel, std::size_t bytes) {
  return chain_for(channel, bytes) != nullptr;
}

bool fits_a_slot(const Channel& channel, std::size_t bytes) {
  return bytes <= channel.tuning().ahead_limit;
}

bool is_worth_a_relay(const Channel& channel, std::size_t bytes) {
  return bytes >= channel.tuning().relay_from && !channel.neighbourhoods().sockets.empty();
}

bool is_worth_pulling(const Channel& channel, std::size_t bytes) {
  return bytes >= channel.tuning().pull_from && channel.local_size() > 1;
}

constexpr unsigned reductions = bit_of(Operation::all_reduce) | bit_of(Operation::reduce);

// The first rule that applies decides.
constexpr std::array<Rule, 10> rules{{
    {reductions, fits_one_round, Algorithm::whole},
    {reductions | bit_of(Operation::reduce_scatter), fills_a_chain, Algorithm::chain},
    {reductions, always, Algorithm::sliced},
    {bit_of(Operation::reduce_scatter), always, Algorithm::scattered},
    {bit_of(Operation::broadcast), fits_a_slot, Algorithm::ahead, false},
    {bit_of(Operation::broadcast), is_worth_a_relay, Algorithm::relayed},
    {bit_of(Operation::all_gather), is_worth_pulling, Algorithm::pulled},
    {bit_of(Operation::broadcast) | bit_of(Operation::all_gather) | bit_of(Operation::gather),
     always, Algorithm::staged},
    {bit_of(Operation::scatter) | bit_of(Operation::all_to_all), always, Algorithm::slots},
    {~0U, always, Algorithm::meeting},
}};

}  // namespace

std::string_view name_of(Algorithm algorithm) {
  return algorithm_names[static_cast<std::size_t>(algorithm)];
}

Algorithm choose(const Channel& channel, Operation operation, std::size_t bytes, Role role) {
#pragma GCC unroll 16
  for (const Rule& rule : rules) {
    if ((rule.operations & bit_of(operation)) != 0 &&
        (rule.suits_a_part || role == Role::whole_call) && rule.applies(channel, bytes)) {
      return rule.algorithm;
    }
  }
  return Algorithm::meeting;
}

// A longer chain keeps more of the traffic within caches, but takes longer to fill.
const std::vector<Team>* chain_for(const Channel& channel, std::size_t bytes) {
  const auto& chains = channel.neighbourhoods().chains;
  for (const std::vector<Team>& links : chains) {
    const std::size_t margin = &links == &chains.back() ? 1 : 4;
    if (bytes / links.size() / margin >= channel.tuning().chain_from) return &links;
  }
  return nullptr;
}

}  // namespace shoal::comm
