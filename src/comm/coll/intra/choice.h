#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "comm/shm/channel.h"

namespace shoal::comm {

/// Each has a file of that name, which describes it.
enum class Algorithm : std::uint8_t {
  meeting,  ///< An exchange without data: Channel::open() alone.
  whole,
  sliced,
  scattered,
  chain,
  ahead,
  staged,
  relayed,
  pulled,
  slots,
};

std::string_view name_of(Algorithm algorithm);

/// A part of another call, or of one on several nodes, may rely on all ranks having met.
enum class Role : std::uint8_t { whole_call, part };

/// `bytes` is the size of one rank's input. All ranks of a node choose alike.
Algorithm choose(const Channel& channel, Operation operation, std::size_t bytes,
                 Role role = Role::whole_call);

/// The links of the chain for a reduction of `bytes`, or null if none is worth it.
const std::vector<Team>* chain_for(const Channel& channel, std::size_t bytes);

}  // namespace shoal::comm
