#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <set>

#include "evfs/base/per_poller.h"
#include "evfs/base/sync.h"
#include "evfs/blob/blob_store.h"
#include "evfs/fs/log/format.h"

namespace evfs::fs {

// The blobs that hold the heads of all files, and which of their blocks are taken. That is not
// stored: it follows from the layouts. First poller only.
class Packs {
 public:
  struct Run {
    uint32_t block = 0;
    uint32_t pages = 0;
  };

  explicit Packs(BlobStore& store) : store_(store) {}

  uint64_t count() const { return packs_.size(); }
  uint64_t empty_count() const { return empty_.size(); }
  uint64_t used_blocks() const {
    uint64_t blocks = 0;
    for (const auto& [number, pack] : packs_) blocks += pack.used;
    return blocks;
  }
  BlobId BlobOf(uint32_t block) const { return blobs_[block / kPackPages]; }
  // By number, for any poller that has been given a block of the pack.
  const Replicated<BlobId>& blobs() const { return blobs_; }
  bool IsTaken(uint32_t block) const {
    const auto found = packs_.find(block / kPackPages);
    return found != packs_.end() && found->second.taken[block % kPackPages];
  }

  // For a mount. Each gives false for a number or block that is impossible or taken.
  [[nodiscard]] bool Adopt(uint64_t number, BlobId blob);
  [[nodiscard]] bool Claim(uint32_t block);

  // Between 1 and `pages` blocks in a row. It makes a pack only when all are full, so it needs no
  // more than the pages that Space has counted.
  Task<Result<Run>> Allocate(uint32_t pages);
  // Only once no durable record gives the block to a file.
  void Free(uint32_t block);
  Task<Status> DeleteEmpty();

 private:
  struct Pack {
    uint32_t used = 0;
    // No free block lies below this.
    uint32_t first_free = 0;
    std::bitset<kPackPages> taken;
  };

  Task<Status> Grow();

  BlobStore& store_;
  std::map<uint32_t, Pack> packs_;
  Replicated<BlobId> blobs_;
  std::set<uint32_t> with_room_;
  std::set<uint32_t> empty_;
  // Held while a pack is made or deleted.
  Mutex changing_;
  bool growing_ = false;
  WaitQueue grown_;
};

}  // namespace evfs::fs
