#pragma once

// Hints to the CPU: relax() in a spin loop, and prefetch_to_write() ahead of a store.
namespace shoal::os {

#ifdef __x86_64__
inline bool is_amd() { return __builtin_cpu_is("amd"); }
inline void relax() { __builtin_ia32_pause(); }
// The builtin only asks to read, unless the whole program is compiled for a newer CPU.
inline void prefetch_to_write(const void* address) {
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
}
#else
inline bool is_amd() { return false; }
inline void relax() {
#ifdef __aarch64__
  asm volatile("isb" ::: "memory");
#endif
}
inline void prefetch_to_write(const void* address) { __builtin_prefetch(address, 1); }
#endif

}  // namespace shoal::os
