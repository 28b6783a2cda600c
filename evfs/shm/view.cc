#include "evfs/shm/view.h"

#include <algorithm>
#include <utility>

namespace evfs::shm {

ViewGeometry ViewGeometry::For(uint32_t max_inodes, uint32_t frames, uint32_t pollers) {
  constexpr uint32_t kEntryUnitsPerInode = 16;
  ViewGeometry geometry;
  geometry.max_inodes = max_inodes;
  geometry.frames = frames;
  geometry.sharding = Sharding(pollers);
  // One poller may come to have most of the frames, but the indexes together must stay small.
  constexpr uint32_t kFullIndexes = 8;
  geometry.page_buckets = std::bit_ceil(frames / std::max(pollers / kFullIndexes, 1U));
  // Pinned pages may be many more than the frames, and no count must wrap.
  geometry.mapped_counts = std::max<uint64_t>(uint64_t{4} * geometry.page_buckets, 1 << 16);
  geometry.entry_units = max_inodes * kEntryUnitsPerInode;

  uint64_t end = 0;
  const auto append = [&end](uint64_t bytes) {
    return std::exchange(end, RoundUp(end + bytes, kHugePageBytes));
  };
  append(sizeof(ViewHeader));
  geometry.inodes_offset = append(uint64_t{max_inodes} * sizeof(Inode));
  geometry.name_buckets_offset = append(uint64_t{max_inodes} * sizeof(NameBucket));
  // The margin keeps a reader inside the arena when it follows a stale reference to its very end.
  geometry.entries_offset =
      append(uint64_t{geometry.entry_units} * kEntryUnitBytes + 2 * kPageBytes);
  geometry.page_buckets_offset =
      append(uint64_t{pollers} * geometry.page_buckets * sizeof(FrameId));
  geometry.extents_offset = append(uint64_t{pollers} * Extent::kPerPoller * sizeof(Extent));
  geometry.mapped_counts_offset = append(pollers * geometry.mapped_counts * sizeof(uint16_t));
  geometry.frames_offset = append((uint64_t{frames} + 1) * sizeof(Frame));
  geometry.pages_offset = append(uint64_t{frames} * kPageBytes);
  geometry.total_bytes = end;
  return geometry;
}

EntryRef View::FindEntry(const NameBucket& bucket, uint32_t hash, uint32_t parent,
                         std::string_view name) const {
  EntryRef ref = bucket.first;
  PrefetchEntry(bucket);
  for (uint32_t steps = 0; ref != 0 && ref < geometry_.entry_units; ++steps) {
    const Entry& candidate = entry(ref);
    if (candidate.hash == hash && candidate.parent == parent && candidate.name() == name)
      return ref;
    if (steps == geometry_.entry_units) break;
    ref = candidate.next_in_bucket;
  }
  return 0;
}

}  // namespace evfs::shm
