#pragma once

#include <cstdint>

#include "evfs/fs/log/journal.h"
#include "evfs/fs/space/reclaimer.h"
#include "evfs/fs/space/release_queue.h"
#include "evfs/fs/upkeep_timer.h"

namespace evfs::fs {

// The work that time brings to the first poller: commits, and freeing what is no longer used.
class Upkeep {
 public:
  // All that it touches.
  struct Parts {
    TaskGroup& background;
    Journal& journal;
    ReleaseQueue& releases;
    Compactor& compactor;
    PredictionGate& gate;
    Reclaimer& reclaimer;
  };

  explicit Upkeep(const Parts& parts) : parts_(parts) {}

  // Starts whatever is due. It is cheap, and belongs after every batch of events too. `now_ns` is
  // from any monotonic clock.
  void Tick(int64_t now_ns);
  UpkeepTimer& timer() { return timer_; }

 private:
  Task<Status> CommitAndRelease();

  const Parts parts_;
  UpkeepTimer timer_;
};

}  // namespace evfs::fs
