#pragma once

#include <cstdint>

#include "evfs/cache/frame_trade.h"
#include "evfs/fs/data/reaper.h"
#include "evfs/fs/maps/mappings.h"
#include "evfs/fs/maps/pager.h"
#include "evfs/fs/space/mover.h"
#include "evfs/fs/upkeep_timer.h"

namespace evfs::fs {

// The work that time brings to a shard: write-back, and letting go of what is no longer used.
class FileUpkeep {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    FrameTrade& trade;
    TaskGroup& background;
    FileTable& files;
    Layouts& layouts;
    JournalLink& journal;
    Quota& quota;
    Placement& placement;
    Mover& mover;
    WriteBack& write_back;
    Pager& pager;
    Mappings& mappings;
    Reaper& reaper;
    OnFirstPoller<Reclaimer> reclaimer;
  };

  FileUpkeep(const Parts& parts, int64_t& clock_ns) : parts_(parts), clock_ns_(clock_ns) {}

  // As Upkeep::Tick().
  void Tick(int64_t now_ns);
  void NeverTidy() { tidying_ = true; }
  UpkeepTimer& timer() { return timer_; }

 private:
  Task<Status> Tidy(std::vector<uint32_t> to_trim);
  Task<Status> RetireIdleFiles();
  bool ending() const { return timer_.next_ns() == INT64_MAX; }

  const Parts parts_;
  int64_t& clock_ns_;
  UpkeepTimer timer_;
  int64_t next_scan_ns_ = 0;
  uint32_t most_used_ = 0;
  bool was_full_ = false;
  bool retiring_ = false;
  bool tidying_ = false;
};

}  // namespace evfs::fs
