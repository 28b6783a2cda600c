#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "evfs/base/per_poller.h"
#include "evfs/base/sync.h"
#include "evfs/blob/blob_store.h"
#include "evfs/fs/log/format.h"

namespace evfs::fs {

struct BlobAddress {
  BlobId blob = 0;
  uint64_t offset_bytes = 0;

  // Whether this is where the page that comes `pages` after `start` would lie in one piece with it.
  bool Continues(BlobAddress start, uint64_t pages) const {
    return blob == start.blob && offset_bytes == start.offset_bytes + pages * kPageBytes;
  }
};

// The packs, which hold the packed pages of all files, and which of their blocks are taken. That is
// not stored: it follows from the layouts. A pack is a blob, unless the volume has grown so that
// blobs are scarce; one then holds a row of them. First poller only.
class Packs {
 public:
  struct Run {
    uint32_t block = 0;
    uint32_t pages = 0;
  };

  explicit Packs(BlobStore& store) : store_(store) {}

  // Those that are being made or deleted too.
  uint64_t count() const { return count_; }
  uint64_t used_blocks() const { return used_blocks_; }
  uint64_t CountEmpty();
  // For any poller that has been given the block.
  BlobAddress Locate(uint32_t block) const {
    const BlobAddress pack = addresses_[block / kPackPages];
    return {pack.blob, pack.offset_bytes + block % kPackPages * kPageBytes};
  }
  bool IsTaken(uint32_t block) const;

  // For a mount. Each gives false for a number or block that is impossible or taken.
  [[nodiscard]] bool Adopt(uint64_t number, const BlobInfo& blob);
  [[nodiscard]] bool Claim(uint32_t block);

  // Between 1 and `pages` blocks in a row. Unless `roomy()`, it makes a pack only when all are
  // full, so it needs no more than the pages that Space has counted.
  Task<Result<Run>> Allocate(uint32_t pages, const std::function<bool()>& roomy);
  // Only once no durable record gives the block to a file.
  void Free(uint32_t block);

  // Up to `most` packs, in order, each with at most `max_used` blocks taken, whose pages fit into
  // the others. Allocate() avoids them until the next call.
  std::vector<uint32_t> ChooseVictims(size_t most, uint32_t max_used);
  Task<Status> DeleteEmpty(size_t kept = 0);

  // Whether the store has roots to spare, beyond those that checkpoints need.
  bool MayCreateBlob() const;

 private:
  struct Pack {
    // Its longest row of free blocks, counted from its start.
    Run LongestRun() const;

    std::array<uint64_t, kPackPages / 64> taken{};
    uint32_t used = 0;
    // The first of its blob.
    uint32_t leader = 0;
    // Its keys in `by_use_` and `by_run_`, which are out of date while it is in `stale_`.
    uint32_t listed_use = 0;
    uint32_t listed_run = 0;
    bool stale = false;
    bool victim = false;
  };
  // A key, and the number of a pack.
  using Ranking = std::set<std::pair<uint32_t, uint32_t>>;

  Pack* Find(uint32_t number) const {
    return number < packs_.size() ? packs_[number].get() : nullptr;
  }
  void Add(uint32_t number, uint32_t leader, BlobId blob);
  void NoteChanged(uint32_t number);
  void Rank();
  bool EndsBlob(uint32_t number) const;
  Task<Status> Grow();
  Task<Status> Delete(uint32_t number);

  BlobStore& store_;
  // By number.
  std::vector<std::unique_ptr<Pack>> packs_;
  Replicated<BlobAddress> addresses_;
  uint64_t count_ = 0;
  uint64_t used_blocks_ = 0;
  // Every number from 1 up to this one is in use.
  uint32_t first_unused_ = 1;
  Ranking by_use_;
  // A victim's run counts as 1 at most, and any other as one more than it is.
  Ranking by_run_;
  std::vector<uint32_t> stale_;
  std::vector<uint32_t> victims_;
  // Free blocks from which the next come, so that files that are written together lie together.
  Run open_;
  // A pack is being made or deleted.
  bool changing_ = false;
  WaitQueue changed_;
};

}  // namespace evfs::fs
