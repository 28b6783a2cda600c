#include "evfs/fs/space/space.h"

#include <algorithm>

namespace evfs::fs {
namespace {

// Quotas are counted by the page, but a page can need a new pack, and its record a new cluster in
// each of two checkpoints. One more is for a write that races with a truncation.
constexpr uint64_t kReserveClusters = kPackClusters + 3;
constexpr uint64_t kLargestRecordsBytes = 2 * kPageBytes;
constexpr uint64_t kMaxHeadPages = Layout::kEndBlock / 2;

// Half of this is enough for a ring full of the smallest appends, which cost a page each.
constexpr uint64_t kMaxQuotaPages = 65536;
// With less to give, a shard would ask again at once.
constexpr uint64_t kMinQuotaPages = 4 * kClusterPages;
// One shard gets at most this part of what is left.
constexpr uint64_t kQuotaShares = 8;

uint64_t Remainder(uint64_t total, uint64_t used) { return total - std::min(total, used); }

}  // namespace

uint64_t Space::CommittedClusters(Layout::Need more, uint64_t more_metadata_bytes) const {
  const uint64_t head_pages = files_.head_pages + leaving_.head_pages + more.head_pages;
  const uint64_t packs = std::max(packs_.count(), DivideUp(head_pages, kPackPages));
  return journal_.ClustersNeeded(metadata_.SnapshotBytes() + more_metadata_bytes) +
         packs * kPackClusters + files_.charged_clusters + leaving_.clusters + more.clusters;
}

bool Space::Fits(Layout::Need need, Claim claim) const {
  if (files_.head_pages + need.head_pages >= kMaxHeadPages) return false;
  const uint64_t metadata_bytes = kLargestRecordsBytes + need.clusters * 2 * sizeof(ClusterRecord);
  const uint64_t after = CommittedClusters(need, metadata_bytes);
  const bool takes_quota = quota_pages_ != 0 && need.head_pages + need.clusters != 0;
  if (claim == Claim::kAllowance && !takes_quota) return after <= store_.total_clusters();
  if (quota_pages_ == 0 && after == CommittedClusters({}, 0)) return true;
  // Pages in quotas bring records with them.
  const uint64_t quotas = DivideUp(quota_pages_ + quota_pages_ / 32, kClusterPages);
  const uint64_t reserve = claim == Claim::kNew ? kReserveClusters : kReserveClusters - 1;
  return after + quotas + reserve <= store_.total_clusters();
}

bool Space::TryTake(Layout::Need need, Claim claim) {
  if (!Fits(need, claim)) return false;
  files_ = files_ + Layouts::Totals{need.head_pages, need.clusters, need.clusters};
  return true;
}

Space::Refill Space::RefillQuota(uint64_t spare_pages) {
  const uint64_t used = CommittedClusters({}, 0) + kReserveClusters;
  // Quotas count twice, so that half of the room stays for calls, however many threads write.
  const uint64_t room =
      Remainder(store_.total_clusters() * kClusterPages, used * kClusterPages + 2 * quota_pages_);
  const uint64_t target = std::min(room / kQuotaShares, kMaxQuotaPages);
  if (target < kMinQuotaPages || files_.head_pages >= kMaxHeadPages) return {};
  quota_pages_ += Remainder(target, spare_pages);
  return {Remainder(target, spare_pages), target};
}

uint64_t Space::total_pages() const {
  return Remainder(store_.total_clusters(), kReserveClusters) * kClusterPages;
}

uint64_t Space::free_pages() const {
  const uint64_t clusters =
      journal_.ClustersNeeded(metadata_.SnapshotBytes()) + files_.used_clusters;
  return Remainder(total_pages(), clusters * kClusterPages + files_.head_pages);
}

}  // namespace evfs::fs
