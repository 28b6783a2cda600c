#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "evfs/blob/blob_store.h"
#include "evfs/fs/log/format.h"

namespace evfs::fs {

// Where one regular file's pages lie. The first cluster, its head, lies page by page in packs. Each
// later cluster has a slot, which is a cluster of the file's own blob.
//
// A page is a hole, or *backed* (space is set aside for it), or also *valid* (its place holds its
// bytes). Only valid pages are ever read, so what a cluster held before never shows. Backing is
// bookkeeping: blocks are chosen, and the blob grown, when pages are written.
class Layout {
 public:
  struct HeadPage {
    // 0 until one is chosen.
    uint32_t block : 30 = 0;
    bool backed : 1 = false;
    bool valid : 1 = false;
  };
  static constexpr uint32_t kEndBlock = 1U << 30;

  struct Cluster {
    uint32_t slot = 0;
    PageMask valid;
  };
  using Clusters = std::map<uint32_t, Cluster>;

  struct Blob {
    BlobId id = 0;
    uint32_t clusters = 0;
  };

  // Space, in the two forms that it comes in.
  struct Need {
    uint64_t head_pages = 0;
    uint64_t clusters = 0;
  };

  // Head pages from this one on are holes.
  uint32_t head_end() const { return wide_ ? wide_->head.size() : run_pages_; }
  HeadPage head(uint32_t page) const;
  const Clusters& clusters() const;
  std::optional<Blob> blob() const { return wide_ ? wide_->blob : std::nullopt; }

  bool IsBacked(uint32_t page) const;
  bool IsValid(uint32_t page) const;
  // The first valid page at or after `page`.
  std::optional<uint32_t> NextValid(uint32_t page) const;
  // How many pages are backed, in a row from the start.
  uint32_t backed_prefix_pages() const { return wide_ ? wide_->backed_prefix_pages : run_pages_; }
  uint32_t backed_head_pages() const { return wide_ ? wide_->backed_head_pages : run_pages_; }
  // Slots in use lie below this.
  uint32_t slot_end() const { return wide_ ? wide_->slot_end : 0; }
  // What the file takes of the volume: its blob, or what that must grow to.
  uint32_t charged_clusters() const;
  // Whether that is more than its clusters need.
  bool has_slack() const { return charged_clusters() > clusters().size(); }
  // What backing [first, end) would add to that.
  Need NeedFor(uint32_t first, uint32_t end) const;

  void Back(uint32_t first, uint32_t end);
  void SetHead(uint32_t page, HeadPage value);
  // Makes `pages` head pages valid, in consecutive blocks.
  void SetHeadRun(uint32_t first, uint32_t pages, uint32_t block);
  // False if another cluster has the slot.
  [[nodiscard]] bool SetSlot(uint32_t cluster, uint32_t slot);
  void AddValid(uint32_t cluster, const PageMask& pages);
  void SetBlob(std::optional<Blob> blob);
  // Makes holes of [first, end), and adds the blocks that they had to `blocks`.
  void Cut(uint32_t first, uint32_t end, std::vector<uint32_t>& blocks);
  // The same for all pages, and forgets the blob.
  void Clear(std::vector<uint32_t>& blocks);

  // Keeps the lowest unused slot below slot_end() from being given out, until ReturnSlot().
  std::optional<uint32_t> BorrowSlot();
  void ReturnSlot(uint32_t slot);

  // A small file in one piece needs no memory beyond this object. Goes back to that if it can.
  void Compact();

 private:
  struct Wide {
    std::vector<HeadPage> head;
    Clusters clusters;
    std::set<uint32_t> unused_slots;
    std::optional<Blob> blob;
    uint32_t slot_end = 0;
    uint32_t backed_head_pages = 0;
    uint32_t backed_prefix_pages = 0;
  };

  Wide& Widen();
  void ExtendBackedPrefix();

  uint32_t run_block_ = 0;
  uint32_t run_pages_ = 0;
  std::unique_ptr<Wide> wide_;
};

}  // namespace evfs::fs
