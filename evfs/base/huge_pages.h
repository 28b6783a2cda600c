// A huge page costs a quarter of its 512 faults, misses the TLB less, and is one piece to a drive.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <future>

#include "evfs/base/units.h"

namespace evfs {

// Moves the memory from `start` into one huge page, with its content. At least one of its pages
// must have been touched. Shared memory must be aligned both in the address space and in its file.
// A failure changes nothing, but may have cost a search of all memory.
inline bool MakeHugePage(void* start) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, since Linux 6.1.
  return madvise(start, kHugePageBytes, kCollapse) == 0;
}

// Follows an array in shared memory that is used from its start, and is looked up at random. The
// memory must stay mapped while this lives, up to two huge pages past the array's end.
class HugePageTrail {
 public:
  explicit HugePageTrail(void* start) : start_(static_cast<std::byte*>(start)) {}

  // Each part becomes a huge page once an eighth of it is in use, until one fails to.
  void NoteUsed(uint64_t bytes) {
    if (bytes >= next_bytes_) Advance(RoundDown(bytes - 1, kHugePageBytes));
  }

 private:
  static constexpr uint64_t kStartBytes = kHugePageBytes / 8;

  void Advance(uint64_t offset_bytes);

  std::byte* start_;
  uint64_t next_bytes_ = kStartBytes;
  // Whether the part after the latest has become one.
  std::future<bool> ahead_;
};

}  // namespace evfs
