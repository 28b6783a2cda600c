#pragma once

#include <span>
#include <vector>

#include "evfs/cache/page_cache.h"
#include "evfs/fs/data/dirty_pages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/placement.h"
#include "evfs/fs/space/quota.h"
#include "evfs/fs/space/reclaimer.h"

namespace evfs::fs {

// A shard's half of freeing a file. One that still has events in flight is *doomed* until they end.
// After that the shard never touches the inode again, and only then does the first poller free it.
class Reaper {
 public:
  // All that it touches.
  struct Parts {
    shm::View view;
    PageCache& cache;
    TaskGroup& background;
    FileTable& files;
    Layouts& layouts;
    DirtyPages& dirty;
    Quota& quota;
    Placement& placement;
    OnFirstPoller<Reclaimer> reclaimer;
  };

  explicit Reaper(const Parts& parts) : parts_(parts) {}

  void Free(std::span<const shm::NodeId> orphans);
  // After every batch of events. A doomed file's dirty pages are never written, so only this frees
  // their frames.
  void Tick() {
    if (!doomed_.empty()) FreeDoomed();
  }
  // Waits for the I/O of the doomed files, and frees them.
  Task<> Finish();

 private:
  bool TryFree(shm::NodeId node);
  Task<Status> Shorten(FileUse file);
  void FreeDoomed();

  const Parts parts_;
  std::vector<shm::NodeId> doomed_;
  uint32_t shortening_ = 0;
};

}  // namespace evfs::fs
