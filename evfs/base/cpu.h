// Processor hints. Each may do nothing.
#pragma once

#include <cstddef>

namespace evfs {

inline constexpr size_t kCacheLineBytes = 64;
// Processors fetch lines in pairs, so a read of one can take the other from its writer.
inline constexpr size_t kLinePairBytes = 2 * kCacheLineBytes;

// One step of a spin.
inline void CpuRelax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Starts taking a cache line from whichever core holds it.
inline void PrefetchForWrite(const void* address) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace evfs
