#pragma once

#include <cstdint>

#include "evfs/fs/log/journal.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/packs.h"

namespace evfs::fs {

// Says whether more fits on the volume. All that is accepted is counted at once, long before it is
// written, so write-back and checkpoints never run out. Owning poller only.
class Space {
 public:
  // Who is asking.
  enum class Claim : uint8_t {
    // Must leave the reserve, and others' allowances.
    kNew,
    // Is in an allowance, and may use the reserve.
    kAllowance,
  };

  // Space that files have given up, but that cannot be reused until that is durable.
  struct Leaving {
    uint64_t head_pages = 0;
    uint64_t clusters = 0;
  };

  Space(const BlobStore& store, const Layouts& layouts, const Packs& packs, const Journal& journal,
        const Journal::Source& metadata)
      : store_(store), layouts_(layouts), packs_(packs), journal_(journal), metadata_(metadata) {}

  // With room for one more name or attribute besides.
  bool Fits(Layout::Need need, Claim claim) const;

  // For writes that programs make without waiting.
  uint64_t spare_pages() const;
  uint64_t allowance_pages() const { return allowance_pages_; }
  void BeginAllowance(uint64_t pages) { allowance_pages_ += pages; }
  void EndAllowance(uint64_t pages) { allowance_pages_ -= pages; }

  Leaving& leaving() { return leaving_; }

  // As users see it: what can be reclaimed on demand counts as free.
  uint64_t total_pages() const;
  uint64_t free_pages() const;

 private:
  uint64_t CommittedClusters(Layout::Need more, uint64_t more_metadata_bytes) const;

  const BlobStore& store_;
  const Layouts& layouts_;
  const Packs& packs_;
  const Journal& journal_;
  const Journal::Source& metadata_;
  uint64_t allowance_pages_ = 0;
  Leaving leaving_;
};

}  // namespace evfs::fs
