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

// After a library that leaves the wide vector registers in use. Until they are cleared, some
// processors stall each time that a thread goes from libc's vector code to the compiler's.
[[gnu::noinline]] inline void ClearWideRegisters() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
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
