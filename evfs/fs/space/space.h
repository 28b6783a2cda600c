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
  // Space, in the two forms that it comes in.
  struct Amount {
    uint64_t pages = 0;
    uint64_t clusters = 0;
  };

  // Who is asking.
  enum class Claim : uint8_t {
    // Must also leave some room for small writes, if that can be had back.
    kBulk,
    // Must leave the reserve, and what has been promised to others.
    kNew,
    // Is in an allowance, and may use the reserve.
    kAllowance,
  };

  Space(const BlobStore& store, Layouts::Totals& files, const Packs& packs, const Journal& journal,
        const Journal::Source& metadata)
      : store_(store), files_(files), packs_(packs), journal_(journal), metadata_(metadata) {}

  // With room for one more name or attribute besides.
  bool Fits(Amount need, Claim claim) const;
  // Whether a good part of the volume would still be unused after these.
  bool HasPlenty(uint64_t clusters = 0) const;
  // Clusters that blobs have, and that their files do not need.
  uint64_t slack_clusters() const { return files_.charged_clusters - files_.used_clusters; }
  // The same for packs, if their pages were moved together.
  uint64_t spare_packs() const;

  // Counts it as taken by files, if it fits.
  [[nodiscard]] bool TryTake(uint64_t pages, Claim claim);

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

  // What files have given up, but that cannot be reused until that is durable.
  Amount& leaving() { return leaving_; }

  // As users see it: what can be reclaimed on demand counts as free.
  uint64_t total_pages() const;
  uint64_t free_pages() const;

 private:
  struct Commitment {
    // What the store must hold once all that was accepted is written.
    uint64_t clusters;
    // The same, less the unused end of the last pack, which comes out of the reserve.
    uint64_t charged_clusters;
  };

  Commitment Committed(Amount more, uint64_t more_metadata_bytes) const;

  const BlobStore& store_;
  Layouts::Totals& files_;
  const Packs& packs_;
  const Journal& journal_;
  const Journal::Source& metadata_;
  uint64_t quota_pages_ = 0;
  Amount leaving_;
};

}  // namespace evfs::fs
