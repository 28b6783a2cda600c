// Access to memory that a program has named. Each gives false, in place of a crash, if the memory
// is not there and the process has a handler of faults that calls EscapeGuard(). A copy may then
// have been made in part.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "evfs/base/units.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
// Calls a function that does not touch the stack.
[[gnu::visibility("hidden")]] bool evfs_guarded(const void* first, uintptr_t second, size_t third,
                                                const void* function);
[[gnu::visibility("hidden")]] extern const uint8_t evfs_load_byte[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_rewrite_byte[];
}
// NOLINTEND(readability-identifier-naming)

namespace evfs::shm {

[[nodiscard]] inline bool GuardedCopy(void* to, const void* from, size_t bytes) {
  return evfs_guarded(to, reinterpret_cast<uintptr_t>(from), bytes,
                      reinterpret_cast<const void*>(&std::memcpy));
}
[[nodiscard]] inline bool GuardedZero(void* to, size_t bytes) {
  return bytes == 0 || evfs_guarded(to, 0, bytes, reinterpret_cast<const void*>(&std::memset));
}

enum class Access : uint8_t { kRead, kWrite };
// Touches a byte of each page, and calls nothing of libc's.
[[nodiscard]] inline bool Probe(const void* start, size_t bytes, Access access) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  for (uintptr_t at = first; at - first < bytes; at = (at | (kPageBytes - 1)) + 1) {
    if (!evfs_guarded(reinterpret_cast<const void*>(at), 0, 0,
                      access == Access::kRead ? evfs_load_byte : evfs_rewrite_byte)) {
      return false;
    }
  }
  return true;
}

// If the fault came in one of those, makes it return false once the handler has returned.
bool EscapeGuard(ucontext_t& context);

}  // namespace evfs::shm
