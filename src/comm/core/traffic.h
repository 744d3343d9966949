#pragma once

#include <cstddef>

// Marks the accesses of collectives to a group's shared memory. The counting build, in
// bench/collectives/traffic.cpp, follows them through a model of the caches. A read is marked after
// it is made, and a write before.
namespace shoal::comm {

#ifdef SHOAL_COUNT_TRAFFIC
void count_read(const void* address, std::size_t bytes = 1);
void count_write(const void* address, std::size_t bytes = 1);
#else
inline void count_read(const void* /*address*/, std::size_t /*bytes*/ = 1) {}
inline void count_write(const void* /*address*/, std::size_t /*bytes*/ = 1) {}
#endif

}  // namespace shoal::comm
