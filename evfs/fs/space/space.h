#pragma once

#include <cstdint>

#include "evfs/fs/log/journal.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/packs.h"

namespace evfs::fs {

// Says whether more fits on the volume. All that is accepted is counted at once, long before it is
// written, so write-back and checkpoints never run out. The shards report what their files take,
// and until then it is covered by their quotas. First poller only.
class Space {
 public:
  // Who is asking.
  enum class Claim : uint8_t {
    // Must leave the reserve, and what has been promised to others.
    kNew,
    // Is in an allowance, and may use the reserve.
    kAllowance,
  };

  // Space that files have given up, but that cannot be reused until that is durable.
  struct Leaving {
    uint64_t head_pages = 0;
    uint64_t clusters = 0;
  };

  Space(const BlobStore& store, Layouts::Totals& files, const Packs& packs, const Journal& journal,
        const Journal::Source& metadata)
      : store_(store), files_(files), packs_(packs), journal_(journal), metadata_(metadata) {}

  // With room for one more name or attribute besides.
  bool Fits(Layout::Need need, Claim claim) const;

  // Counts it as taken by files, if it fits.
  [[nodiscard]] bool TryTake(Layout::Need need, Claim claim);

  // What a shard may spend without asking.
  struct Refill {
    uint64_t added_pages = 0;
    // What it should have to spare. 0 if the volume is nearly full.
    uint64_t target_pages = 0;
  };
  Refill RefillQuota(uint64_t spare_pages);
  // A shard's files take `change` more, and it has spent or given back part of its quota.
  void NoteReport(Layouts::Totals change, uint64_t quota_pages) {
    files_ = files_ + change;
    quota_pages_ -= quota_pages;
  }
  uint64_t quota_pages() const { return quota_pages_; }

  Leaving& leaving() { return leaving_; }

  // As users see it: what can be reclaimed on demand counts as free.
  uint64_t total_pages() const;
  uint64_t free_pages() const;

 private:
  uint64_t CommittedClusters(Layout::Need more, uint64_t more_metadata_bytes) const;

  const BlobStore& store_;
  Layouts::Totals& files_;
  const Packs& packs_;
  const Journal& journal_;
  const Journal::Source& metadata_;
  uint64_t quota_pages_ = 0;
  Leaving leaving_;
};

}  // namespace evfs::fs
