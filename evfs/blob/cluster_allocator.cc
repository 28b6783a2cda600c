#include "evfs/blob/cluster_allocator.h"

#include <algorithm>

#include "evfs/base/log.h"

namespace evfs::blobstore {
namespace {

// How much room a new run leaves for the blob before it to grow into.
constexpr uint64_t kHeadroomClusters = 64;

}  // namespace

void ClusterAllocator::Insert(ClusterRun run) {
  if (run.count == 0) return;
  by_place_.emplace(run.first, run.count);
  by_size_.emplace(run.count, run.first);
}

void ClusterAllocator::Erase(ClusterRun run) {
  by_place_.erase(run.first);
  by_size_.erase({run.count, run.first});
}

void ClusterAllocator::Claim(ClusterRun run) {
  auto found = by_place_.upper_bound(run.first);
  EVFS_CHECK(found != by_place_.begin());
  --found;
  const ClusterRun around{found->first, found->second};
  EVFS_CHECK(run.end() <= around.end());
  Erase(around);
  Insert({around.first, run.first - around.first});
  Insert({run.end(), around.end() - run.end()});
}

void ClusterAllocator::Release(ClusterRun run) {
  if (const auto after = by_place_.find(run.end()); after != by_place_.end()) {
    run.count += after->second;
    Erase({after->first, after->second});
  }
  if (auto found = by_place_.lower_bound(run.first); found != by_place_.begin()) {
    --found;
    if (const ClusterRun before{found->first, found->second}; before.end() == run.first) {
      run = {before.first, before.count + run.count};
      Erase(before);
    }
  }
  Insert(run);
}

ClusterRun ClusterAllocator::PlaceNewRun(uint64_t count) const {
  EVFS_CHECK(!by_size_.empty());
  const auto [room, first] = *by_size_.rbegin();
  if (room <= count) return {first, room};
  const uint64_t gap =
      first == first_cluster_ ? 0 : std::min((room - count) / 2, kHeadroomClusters);
  return {static_cast<uint32_t>(first + gap), static_cast<uint32_t>(count)};
}

void ClusterAllocator::Extend(std::vector<ClusterRun>& runs, uint64_t count) {
  if (count > 0 && !runs.empty()) {
    if (const auto after = by_place_.find(runs.back().end()); after != by_place_.end()) {
      const uint32_t taken = std::min<uint64_t>(count, after->second);
      Claim({after->first, taken});
      runs.back().count += taken;
      count -= taken;
    }
  }
  while (count > 0) {
    runs.push_back(PlaceNewRun(count));
    Claim(runs.back());
    count -= runs.back().count;
  }
}

}  // namespace evfs::blobstore
