// Where a program or a library enters the kernel, and how each such site makes room for a jump.
#pragma once

#include <array>
#include <cstdint>

#include "evfs/client/runtime/page_vector.h"
#include "evfs/posix/intercept/intercept.h"

namespace evfs::posix {

inline constexpr size_t kJumpBytes = 5;
inline constexpr size_t kSyscallBytes = 2;
inline constexpr size_t kMaxMovedBytes = 21;

// Whole instructions that a jump may replace: nothing branches into them, and they do the same
// elsewhere. Where they can, they end just before the `syscall`, which then stays in place. Plain
// bytes, in which all places count from the first instruction.
struct Site {
  // For instructions that move only to make room for a neighbour's second jump.
  static constexpr uint8_t kNoSyscall = UINT8_MAX;

  uint64_t file_offset;
  // At the site that glibc's cancellable calls share: where it goes when a cancellation is pending.
  int32_t cancel;
  // If not 0, the `syscall` alone is replaced, by a short jump to this place, which has a long one.
  int16_t hop;
  uint8_t bytes;
  uint8_t syscall;
  // If not 0, there is a 32-bit displacement here that is relative to the instruction pointer.
  uint8_t displacement;
  // Go's code has next to no room on its stack.
  bool in_go;
  std::array<uint8_t, kMaxMovedBytes + 1> original;
};
static_assert(std::has_unique_object_representations_v<Site>);

struct Plan {
  client::PageVector<Site> sites;
  // In the file, of a `syscall` that is needed and has no room. 0 if there is none.
  uint64_t failure_offset = 0;
};

// Reads the file, which is the kernel's. Anything but code for x86-64 has no sites.
Result<Plan> MakePlan(int fd, WantedCalls wanted);

}  // namespace evfs::posix
