#include "evfs/fs/space/space.h"

#include <algorithm>

namespace evfs::fs {
namespace {

// Users' space is counted by the page, but a page can need a new pack, and its record a new cluster
// in each of two checkpoints. One more is for a write that races with a truncation.
constexpr uint64_t kReserveClusters = kPackClusters + 3;
constexpr uint64_t kLargestRecordsBytes = 2 * kPageBytes;
constexpr uint64_t kHeadroomClusters = 2 * kPackClusters;
constexpr uint64_t kMaxPackedPages = kEndBlock / 2;

// Half of this is enough for a ring full of the smallest appends, which cost a page each.
constexpr uint64_t kMaxQuotaPages = 65536;
// With less to give, a shard would ask again at once.
constexpr uint64_t kMinQuotaPages = 4 * kClusterPages;
// One shard gets at most this part of what is left.
constexpr uint64_t kQuotaShares = 8;

uint64_t Remainder(uint64_t total, uint64_t used) { return total - std::min(total, used); }

}  // namespace

Space::Commitment Space::Committed(Amount more, uint64_t more_metadata_bytes) const {
  const uint64_t pages = files_.packed_pages + leaving_.pages + more.pages;
  const uint64_t pack_clusters =
      std::max(packs_.count(), DivideUp(pages, kPackPages)) * kPackClusters;
  const uint64_t metadata_bytes = more_metadata_bytes + LayoutBytes(more.pages, more.clusters);
  const uint64_t clusters = journal_.ClustersNeeded(metadata_.SnapshotBytes() + metadata_bytes) +
                            pack_clusters + files_.charged_clusters + leaving_.clusters +
                            more.clusters;
  const uint64_t unused = pack_clusters - DivideUp(pages, kClusterPages);
  return {clusters, clusters - std::min<uint64_t>(unused, kPackClusters - 1)};
}

uint64_t Space::spare_packs() const {
  return Remainder(packs_.count(), DivideUp(files_.packed_pages + leaving_.pages, kPackPages));
}

bool Space::Fits(Amount need, Claim claim) const {
  if (need.pages != 0 && files_.packed_pages + need.pages >= kMaxPackedPages) return false;
  const bool takes_quota = quota_pages_ != 0 && need.pages + need.clusters != 0;
  if (claim == Claim::kAllowance && !takes_quota) {
    return Committed(need, kLargestRecordsBytes).clusters <= store_.total_clusters();
  }
  need.pages += quota_pages_;
  const uint64_t after = Committed(need, kLargestRecordsBytes).charged_clusters;
  if (after == Committed({}, 0).charged_clusters) return true;
  uint64_t reserve = claim == Claim::kAllowance ? kReserveClusters - 1 : kReserveClusters;
  if (claim == Claim::kBulk) reserve += std::min(slack_clusters(), kHeadroomClusters);
  return after + reserve <= store_.total_clusters();
}

bool Space::HasPlenty(uint64_t clusters) const {
  constexpr uint64_t kPlentyShare = 32;
  return Fits({.clusters = clusters + kHeadroomClusters + store_.total_clusters() / kPlentyShare},
              Claim::kNew);
}

bool Space::TryTake(uint64_t pages, Claim claim) {
  if (!Fits({.pages = pages}, claim)) return false;
  files_.packed_pages += pages;
  return true;
}

Space::Refill Space::RefillQuota(uint64_t spare_pages) {
  const uint64_t used = Committed({}, 0).clusters + kReserveClusters;
  const uint64_t clusters =
      Remainder(store_.total_clusters(), used) + spare_packs() * kPackClusters;
  // Quotas count twice, so that half of the room stays for calls, however many threads write.
  const uint64_t room = Remainder(clusters * kClusterPages, 2 * quota_pages_);
  const uint64_t target = std::min(room / kQuotaShares, kMaxQuotaPages);
  const uint64_t added = Remainder(target, spare_pages);
  if (target < kMinQuotaPages || !Fits({.pages = added}, Claim::kBulk)) return {};
  quota_pages_ += added;
  return {added, target};
}

uint64_t Space::total_pages() const {
  return Remainder(store_.total_clusters(), kReserveClusters) * kClusterPages;
}

uint64_t Space::free_pages() const {
  const uint64_t clusters =
      journal_.ClustersNeeded(metadata_.SnapshotBytes()) + files_.used_clusters;
  return Remainder(total_pages(), clusters * kClusterPages + files_.packed_pages);
}

}  // namespace evfs::fs
