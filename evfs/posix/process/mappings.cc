#include "evfs/posix/process/mappings.h"

namespace evfs::posix {

EVFS_LARGE constinit Mappings mappings;

void Mappings::Add(uintptr_t start, size_t bytes, File& file, uint64_t offset_bytes,
                   Sharing sharing) {
  uint32_t index = count_ == used_ ? count_ : 0;
  while (slots_[index].end != 0) ++index;
  Mapping& mapping = slots_[index];
  mapping.file = &file;
  mapping.offset_bytes = offset_bytes;
  mapping.sharing = sharing;
  mapping.start = start;
  mapping.end = start + bytes;
  ++count_;
  if (index == used_) used_ = index + 1;
}

void Mappings::Remove(uintptr_t start, size_t bytes) {
  const uintptr_t end = start + bytes;
  for (Mapping& mapping : std::span(slots_, used_)) {
    if (start >= mapping.end || end <= mapping.start) continue;
    const uint64_t offset_after = mapping.offset_bytes + (end - mapping.start);
    if (start > mapping.start) {
      if (end < mapping.end && mapping.file->AddMapping()) {
        Add(end, mapping.end - end, *mapping.file, offset_after, mapping.sharing);
      }
      mapping.end = start;
    } else if (end < mapping.end) {
      mapping.offset_bytes = offset_after;
      mapping.start = end;
    } else {
      mapping.end = 0;
      mapping.file->RemoveMapping();
      --count_;
    }
  }
  while (used_ != 0 && slots_[used_ - 1].end == 0) used_ -= 1;
}

}  // namespace evfs::posix
