#pragma once

#include "evfs/cache/page_cache.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/data/mappings.h"
#include "evfs/fs/data/write_back.h"
#include "evfs/fs/log/journal.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/placement.h"
#include "evfs/fs/space/reclaimer.h"
#include "evfs/fs/space/release_queue.h"

namespace evfs::fs {

// The promise that changes reach the device within 5 seconds needs a Tick() this often.
inline constexpr int64_t kUpkeepIntervalNs = 500 * kMillisecondNs;

// The work that time brings: write-back, commits, and letting go of what is no longer used. Owning
// poller only.
class Upkeep {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    TaskGroup& background;
    FileTable& files;
    Layouts& layouts;
    Journal& journal;
    ReleaseQueue& releases;
    Placement& placement;
    WriteBack& write_back;
    Reclaimer& reclaimer;
    Mappings& mappings;
  };

  Upkeep(const Parts& parts, int64_t& clock_ns) : parts_(parts), clock_ns_(clock_ns) {}

  // Starts whatever is due. It is cheap, and belongs after every batch of events too. `now_ns` is
  // from any monotonic clock.
  void Tick(int64_t now_ns);
  int64_t next_round_ns() const { return next_round_ns_; }

  // For an unmount: after the first, a tick starts only what others wait for, and after the second
  // nothing.
  void StopTimers() { next_round_ns_ = INT64_MAX; }
  void Stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 private:
  Task<Status> CommitAndRelease();
  Task<Status> TrimIdle(FileUse file);
  void RetireIdleFiles();

  const Parts parts_;
  int64_t& clock_ns_;
  int64_t next_round_ns_ = 0;
  int64_t next_scan_ns_ = 0;
  bool stopped_ = false;
};

}  // namespace evfs::fs
