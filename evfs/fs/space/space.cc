#include "evfs/fs/space/space.h"

#include <algorithm>

namespace evfs::fs {
namespace {

// Allowances are made by the page, but a page can need a new pack, and its record a new cluster in
// each of two checkpoints. One more is for a write that races with a truncation.
constexpr uint64_t kReserveClusters = kPackClusters + 3;
constexpr uint64_t kLargestRecordsBytes = 2 * kPageBytes;

uint64_t Remainder(uint64_t total, uint64_t used) { return total - std::min(total, used); }

}  // namespace

uint64_t Space::CommittedClusters(Layout::Need more, uint64_t more_metadata_bytes) const {
  const Layouts::Totals& files = layouts_.totals();
  const uint64_t head_pages = files.head_pages + leaving_.head_pages + more.head_pages;
  const uint64_t packs = std::max(packs_.count(), DivideUp(head_pages, kPackPages));
  return journal_.ClustersNeeded(metadata_.SnapshotBytes() + more_metadata_bytes) +
         packs * kPackClusters + files.charged_clusters + leaving_.clusters + more.clusters;
}

bool Space::Fits(Layout::Need need, Claim claim) const {
  if (layouts_.totals().head_pages + need.head_pages >= Layout::kEndBlock / 2) return false;
  const uint64_t metadata_bytes = kLargestRecordsBytes + need.clusters * 2 * sizeof(ClusterRecord);
  const uint64_t after = CommittedClusters(need, metadata_bytes);
  if (claim == Claim::kAllowance) return after <= store_.total_clusters();
  if (allowance_pages_ == 0 && after == CommittedClusters({}, 0)) return true;
  // Pages in allowances bring records with them.
  const uint64_t allowances = DivideUp(allowance_pages_ + allowance_pages_ / 32, kClusterPages);
  return after + allowances + kReserveClusters <= store_.total_clusters();
}

uint64_t Space::spare_pages() const {
  const uint64_t used = CommittedClusters({}, 0) + kReserveClusters;
  // Allowances count twice, so that half of the room stays for calls, however many threads write.
  return Remainder(store_.total_clusters() * kClusterPages,
                   used * kClusterPages + 2 * allowance_pages_);
}

uint64_t Space::total_pages() const {
  return Remainder(store_.total_clusters(), kReserveClusters) * kClusterPages;
}

uint64_t Space::free_pages() const {
  const Layouts::Totals& files = layouts_.totals();
  const uint64_t clusters =
      journal_.ClustersNeeded(metadata_.SnapshotBytes()) + files.used_clusters;
  return Remainder(total_pages(), clusters * kClusterPages + files.head_pages);
}

}  // namespace evfs::fs
