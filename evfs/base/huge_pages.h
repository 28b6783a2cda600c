// A huge page costs a quarter of its 512 faults, misses the TLB less, and is one piece to a drive.
#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "evfs/base/units.h"

namespace evfs {

// Moves the memory from `start` into one huge page, with its content. At least one of its pages
// must have been touched. Shared memory must be aligned both in the address space and in its file.
// A failure changes nothing, but may have cost a search of all memory.
inline bool MakeHugePage(void* start) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, since Linux 6.1.
  return madvise(start, kHugePageBytes, kCollapse) == 0;
}

}  // namespace evfs
