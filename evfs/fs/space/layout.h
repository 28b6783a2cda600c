#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "evfs/blob/blob_store.h"
#include "evfs/fs/log/format.h"

namespace evfs::fs {

// The page after the last of a cluster. The very last cluster is one page short.
constexpr uint32_t EndOfCluster(uint32_t cluster) {
  return std::min<uint64_t>((uint64_t{cluster} + 1) * kClusterPages, UINT32_MAX);
}

// Where one regular file's pages lie. Each cluster is *packed*, so that it lies page by page in
// packs, or has a *slot*, which is a cluster of the file's own blob. The first is always packed.
//
// A page is a hole, or *backed* (space is set aside for it), or also *valid* (its place holds its
// bytes). Only valid pages are ever read, so what a place held before never shows. Backing is
// bookkeeping: blocks and slots are chosen when pages are written. A slot backs all of its pages.
class Layout {
 public:
  struct Blob {
    BlobId id = 0;
    uint32_t clusters = 0;
  };

  bool IsBacked(uint32_t page) const;
  bool IsValid(uint32_t page) const;
  // The first valid page at or after `page`.
  std::optional<uint32_t> NextValid(uint32_t page) const {
    if (wide_) return NextValidIfWide(page);
    return page < run_pages_ ? std::optional(page) : std::nullopt;
  }
  // Of a packed page, or 0 while it has none.
  uint32_t block(uint32_t page) const;

  // The nearest clusters that have a backed page: from `cluster` on, and before it.
  std::optional<uint32_t> NextCluster(uint32_t cluster) const {
    if (wide_) return NextClusterIfWide(cluster);
    return cluster == 0 && run_pages_ != 0 ? std::optional(0U) : std::nullopt;
  }
  std::optional<uint32_t> PreviousCluster(uint32_t cluster) const;
  size_t cluster_count() const { return wide_ ? wide_->clusters.size() : run_pages_ != 0; }

  std::optional<uint32_t> slot(uint32_t cluster) const;
  PageMask backed(uint32_t cluster) const;
  PageMask valid(uint32_t cluster) const;
  // Calls `visit(first page, pages, first block)` for each row of the cluster's blocks. They are
  // all valid, or none is.
  template <typename Visit>
  void ForEachRun(uint32_t cluster, Visit visit) const;
  uint32_t CountRuns(uint32_t cluster) const;

  // How many pages are backed, in a row from the start.
  uint32_t backed_prefix_pages() const { return wide_ ? wide_->backed_prefix_pages : run_pages_; }
  // Those that are backed, but not by a slot.
  uint64_t packed_pages() const { return wide_ ? wide_->packed_pages : run_pages_; }
  // Of the pages [first, end).
  uint64_t CountHoles(uint32_t first, uint32_t end) const;

  std::optional<Blob> blob() const { return wide_ ? wide_->blob : std::nullopt; }
  uint32_t used_slots() const { return wide_ ? wide_->used_slots : 0; }
  // Slots in use lie below this.
  uint32_t slot_end() const { return wide_ ? wide_->owners.size() : 0; }
  // The cluster that has the highest.
  uint32_t last_slot_owner() const { return wide_->owners.back(); }
  // The lowest slot of the blob that is not in use.
  std::optional<uint32_t> FreeSlot() const;
  // What its slots take of the volume. Only format 1 left a blob shorter than they need.
  uint32_t charged_clusters() const {
    return std::max(slot_end(), blob().value_or(Blob{}).clusters);
  }
  bool has_slack() const { return charged_clusters() > used_slots(); }

  void Back(uint32_t first, uint32_t end);
  // Gives blocks in a row to pages of one packed cluster, or with block 0 takes theirs away.
  void SetBlocks(uint32_t first, uint32_t pages, uint32_t block, bool valid);
  // Moves the cluster to FreeSlot(), and adds the blocks that it had to `blocks`.
  void TakeFreeSlot(uint32_t cluster, std::vector<uint32_t>& blocks);
  void AddValid(uint32_t cluster, const PageMask& pages);
  void SetBlob(std::optional<Blob> blob) { Widen().blob = blob; }

  // Makes holes of [first, end), and adds the blocks that they had to `blocks`.
  void Cut(uint32_t first, uint32_t end, std::vector<uint32_t>& blocks);
  // The same for all pages, and forgets the blob.
  void Clear(std::vector<uint32_t>& blocks);

  // For a replay, during which two clusters may have one slot. The second call ends that, and gives
  // the clusters whose slots are not theirs alone or not below `limit`, which must be cut.
  void ReplaySlot(uint32_t cluster, uint32_t slot);
  std::vector<uint32_t> IndexSlots(uint32_t limit);

  // A small file in one piece needs no memory beyond this object. Goes back to that if it can.
  void Compact();

 private:
  static constexpr uint32_t kNoSlot = UINT32_MAX;

  struct Cluster {
    bool packed() const { return slot == kNoSlot; }
    uint32_t block(uint32_t index) const {
      return index - first_index < blocks.size() ? blocks[index - first_index] : 0;
    }

    uint32_t slot = kNoSlot;
    // Of the page that `blocks` starts with.
    uint32_t first_index = 0;
    PageMask backed;
    PageMask valid;
    std::vector<uint32_t> blocks;
  };

  struct Wide {
    std::map<uint32_t, Cluster> clusters;
    // The latest that was looked for, if it exists.
    std::pair<const uint32_t, Cluster>* recent = nullptr;
    // By slot: its cluster, or 0.
    std::vector<uint32_t> owners;
    // Those of `owners` that are 0.
    std::set<uint32_t> unused_slots;
    std::optional<Blob> blob;
    uint64_t packed_pages = 0;
    uint32_t used_slots = 0;
    uint32_t backed_prefix_pages = 0;
  };

  // The rest is in line, since a start asks it of every file.
  std::optional<uint32_t> NextValidIfWide(uint32_t page) const;
  std::optional<uint32_t> NextClusterIfWide(uint32_t cluster) const;
  Wide& Widen();
  Cluster* Find(uint32_t cluster) const;
  Cluster& FindOrAdd(uint32_t cluster);
  void BackPages(Cluster& cluster, uint32_t first_index, uint32_t end_index);
  void ExtendBackedPrefix();
  void LeavePlace(uint32_t number, Cluster& cluster, std::vector<uint32_t>& blocks);
  void EnterSlot(Cluster& cluster, uint32_t slot);

  uint32_t run_block_ = 0;
  uint32_t run_pages_ = 0;
  std::unique_ptr<Wide> wide_;
};

template <typename Visit>
void Layout::ForEachRun(uint32_t cluster, Visit visit) const {
  if (!wide_ && cluster == 0 && run_pages_ != 0) visit(0U, run_pages_, run_block_);
  const Cluster* found = Find(cluster);
  if (found == nullptr) return;
  const uint32_t end = found->first_index + found->blocks.size();
  for (uint32_t index = found->first_index, pages = 1; index < end;
       index += std::exchange(pages, 1)) {
    const uint32_t first_block = found->block(index);
    if (first_block == 0) continue;
    while (found->block(index + pages) == first_block + pages &&
           found->valid.Has(index + pages) == found->valid.Has(index)) {
      ++pages;
    }
    visit(cluster * kClusterPages + index, pages, first_block);
  }
}

}  // namespace evfs::fs
