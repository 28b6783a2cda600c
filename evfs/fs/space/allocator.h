#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "evfs/base/sync.h"
#include "evfs/fs/space/layout.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/space.h"
#include "evfs/shm/node.h"

namespace evfs::fs {

// Gives the shards places for pages that they have backed. Blocks are always there. Clusters for a
// file's blob are given only while there is room, since the file can do without. First poller only.
class Allocator {
 public:
  Allocator(BlobStore& store, Packs& packs, Space& space)
      : store_(store), packs_(packs), space_(space) {}

  Task<Result<Packs::Run>> AllocateBlocks(uint32_t pages) { return packs_.Allocate(pages, roomy_); }

  // Adds up to `clusters`, and some slack if there is plenty. What it has added counts as leaving,
  // until the shard has reported it and called NoteReported().
  Task<Result<Layout::Blob>> GrowBlob(shm::NodeId owner, Layout::Blob blob, uint32_t clusters);
  void NoteReported(uint32_t added_clusters);
  // The pages for which a blob grows count twice meanwhile, so ENOSPC cannot be told then. Waits
  // for such blobs, and lets no other grow while the guard lasts. One caller has it at a time.
  Task<Mutex::Guard> StopGrowth();
  bool stopped() const { return stopped_.locked(); }
  // A blob of no clusters stands for none.
  Task<Result<Layout::Blob>> ResizeBlob(shm::NodeId owner, Layout::Blob blob, uint32_t clusters);

 private:
  BlobStore& store_;
  Packs& packs_;
  Space& space_;
  uint64_t growing_clusters_ = 0;
  WaitQueue reported_;
  Mutex stopped_;
  const std::function<bool()> roomy_ = [this] { return space_.HasPlenty(kPackClusters); };
};

}  // namespace evfs::fs
