#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "evfs/blob/blob_pages.h"

namespace evfs::blobstore {

// The free clusters of the builtin driver.
class ClusterAllocator {
 public:
  explicit ClusterAllocator(ClusterRun all) : first_cluster_(all.first) { Insert(all); }

  // Takes `run`, which must be free.
  void Claim(ClusterRun run);
  void Release(ClusterRun run);

  // Adds `count` clusters to a blob's runs, in as few new runs as it can. That many must be free.
  void Extend(std::vector<ClusterRun>& runs, uint64_t count);

 private:
  void Insert(ClusterRun run);
  void Erase(ClusterRun run);
  ClusterRun PlaceNewRun(uint64_t count) const;

  const uint32_t first_cluster_;
  // Each free run twice: as first -> count, and as (count, first).
  std::map<uint32_t, uint32_t> by_place_;
  std::set<std::pair<uint32_t, uint32_t>> by_size_;
};

}  // namespace evfs::blobstore
