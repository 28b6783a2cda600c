#include "evfs/fs/space/extent_table.h"

#include <algorithm>
#include <cstring>

namespace evfs::fs {
namespace {

// A random reader of a large file misses once for this many.
constexpr uint32_t kBatchClusters = 32;

bool IsAllClean(const File& file) { return file.dirty.empty() && !file.flush.locked(); }

}  // namespace

bool ExtentTable::IsInPlace(const File& file, uint32_t page) {
  if (!parts_.layouts[file.number].IsValid(page)) return false;
  const FrameId frame = parts_.cache.Find(file.number, page);
  return frame == 0 || parts_.cache.state(frame) == PageCache::State::kClean;
}

// The valid pages of a packed cluster that lie in a row with `page`, which is at `place`.
Task<ExtentTable::Pages> ExtentTable::FindPackedRow(File& file, uint32_t page, uint64_t place) {
  const Layout& layout = parts_.layouts[file.number];
  const uint32_t block = layout.block(page);
  const uint32_t first = RoundDown(page, kClusterPages);
  Pages pages{};
  // A pack is sure to be in one piece only within each of its clusters. The row meets two at most.
  std::optional<bool> neighbour_continues;
  const PageMask valid = layout.valid(page / kClusterPages);
  for (uint32_t index = 0; index < kClusterPages; ++index) {
    if (!valid.Has(index) || layout.block(first + index) + page != block + first + index) continue;
    const bool beside = layout.block(first + index) / kClusterPages != block / kClusterPages;
    if (beside && !neighbour_continues) {
      const BlobAddress address = parts_.placement.Locate(file, first + index);
      const Result<uint64_t> its = co_await parts_.store.Locate(address.blob, address.offset_bytes);
      neighbour_continues =
          its.ok() && *its + (page - first) * kPageBytes == place + index * kPageBytes;
    }
    if (!beside || neighbour_continues == true) pages[index / 64] |= uint64_t{1} << index % 64;
  }
  co_return pages;
}

// Fills the extent of the cluster of `page`, which is valid.
Task<bool> ExtentTable::PublishAround(File& file, uint32_t page) {
  const BlobAddress address = parts_.placement.Locate(file, page);
  const Result<uint64_t> place = co_await parts_.store.Locate(address.blob, address.offset_bytes);
  if (!place.ok()) co_return false;

  const uint32_t cluster = page / kClusterPages;
  const uint32_t first = cluster * kClusterPages;
  Pages pages{};
  if (!parts_.layouts[file.number].slot(cluster)) {
    pages = co_await FindPackedRow(file, page, *place);
  } else {
    const PageMask valid = parts_.layouts[file.number].valid(cluster);
    static_assert(sizeof(pages) == sizeof(valid.words));
    std::memcpy(pages.data(), valid.words.data(), sizeof(pages));
  }
  if (!IsAllClean(file)) {
    const uint32_t end = EndOfCluster(cluster);
    for (const FrameId frame : parts_.cache.FramesOf(file.number, first, end)) {
      const uint32_t index = parts_.cache.page_number(frame) - first;
      if (parts_.cache.state(frame) != PageCache::State::kClean) {
        pages[index / 64] &= ~(1UL << index % 64);
      }
    }
  }

  if ((file.inode.flags & shm::kInodeLocated) == 0) {
    file.inode.flags = file.inode.flags | shm::kInodeLocated;
  }
  shm::Extent& extent = parts_.view.extent(file.number, cluster);
  const shm::Version::Change change(extent.version);
  extent.inode = file.number;
  extent.cuts = file.inode.cuts;
  extent.cluster = cluster;
  extent.device_offset_bytes = static_cast<int64_t>(*place - (page - first) * kPageBytes);
  std::ranges::copy(pages, extent.pages);
  co_return extent.Has(page);
}

Task<bool> ExtentTable::Publish(File& file, uint64_t offset_bytes) {
  if (parts_.view.header().device.access == shm::DeviceAccess::kNone) co_return false;
  co_await file.chain.Drain();
  const uint32_t page = offset_bytes / kPageBytes;
  if (offset_bytes >= file.inode.size_bytes || file.gate.moving() ||
      (file.inode.flags & shm::kInodeMappedWritable) != 0 || !IsInPlace(file, page)) {
    co_return false;
  }
  const uint32_t wanted = page / kClusterPages;
  const auto is_known = [&](uint32_t cluster) {
    return parts_.view.extent(file.number, cluster)
        .Describes(file.number, file.inode.cuts, cluster);
  };
  if (is_known(wanted) && parts_.view.extent(file.number, wanted).Has(page)) co_return true;

  // It keeps cuts and moves out.
  const TransferGate::Pass pass = file.gate.Enter(TransferGate::kRead);
  const uint32_t first = RoundDown(wanted, kBatchClusters);
  for (uint32_t cluster = first; cluster < first + kBatchClusters && IsAllClean(file); ++cluster) {
    const std::optional<uint32_t> valid =
        parts_.layouts[file.number].NextValid(cluster * kClusterPages);
    if (!valid) break;
    if (*valid / kClusterPages != cluster || cluster == wanted || is_known(cluster)) continue;
    co_await PublishAround(file, *valid);
  }
  co_return co_await PublishAround(file, page);
}

}  // namespace evfs::fs
