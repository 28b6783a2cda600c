#pragma once

#include <cstdint>

#include "evfs/fs/shard_service.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/release_queue.h"
#include "evfs/fs/space/space.h"

namespace evfs::fs {

// Turns the free space that lies inside packs and files' blobs back into free clusters, in steps.
// It decides, and the shards move the pages. First poller only.
class Compactor {
 public:
  // All that it touches.
  struct Parts {
    Packs& packs;
    Journal& journal;
    Space& space;
    ReleaseQueue& releases;
    const ShardServices& shards;
  };

  explicit Compactor(const Parts& parts) : parts_(parts) {}

  // For one who waits for space. Each gives whether the step has freed anything.
  Task<Result<bool>> TrimStep();
  Task<Result<bool>> PackStep();

  bool IsDue(int64_t now_ns) const;
  // Steps for as long as they pay, or until Stop().
  Task<Status> RunInBackground(int64_t now_ns);
  void Stop() { stopped_ = true; }

 private:
  bool WantsTrim() const;
  bool WantsPacking() const;
  Task<Result<bool>> EmptyPacks(size_t most, uint32_t max_used, size_t kept);

  const Parts parts_;
  Mutex trimming_;
  Mutex packing_;
  bool running_ = false;
  bool stopped_ = false;
  int64_t next_ns_ = 0;
};

}  // namespace evfs::fs
