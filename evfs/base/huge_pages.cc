#include "evfs/base/huge_pages.h"

namespace evfs {

void HugePageTrail::Advance(uint64_t offset_bytes) {
  const bool made_ahead =
      ahead_.valid() && ahead_.get() && offset_bytes + kStartBytes == next_bytes_;
  next_bytes_ = UINT64_MAX;
  if (!made_ahead && !MakeHugePage(start_ + offset_bytes)) return;
  next_bytes_ = offset_bytes + kHugePageBytes + kStartBytes;

  // Clearing new memory is a quarter of the time that a large volume takes to load, so another
  // thread does that. A small one is spared the thread and the unused part.
  constexpr uint64_t kLargeBytes = 16 * kHugePageBytes;
  if (offset_bytes < kLargeBytes) return;
  ahead_ = std::async([part = start_ + offset_bytes + kHugePageBytes] {
    return madvise(part, kPageBytes, MADV_POPULATE_WRITE) == 0 && MakeHugePage(part);
  });
}

}  // namespace evfs
