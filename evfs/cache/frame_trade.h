#pragma once

#include <cstdint>
#include <vector>

#include "evfs/cache/page_cache.h"

namespace evfs {

// Moves frames to the pollers that need them, so that one busy file can have most of the cache. A
// poller that runs short asks the others in turn. Each gives what it has to spare, or else moves
// its clock hand up to the asker's and gives what that evicts: so the caches age like one.
class FrameTrade {
 public:
  // `caches` are those of all pollers. It touches the others only by messages.
  FrameTrade(const std::vector<PageCache*>& caches, PollerId poller, uint32_t all_frames);

  // After every batch of events.
  void Tick() {
    if (caches_.size() > 1) AskIfShort();
  }

 private:
  void AskIfShort();

  const std::vector<PageCache*>& caches_;
  const PollerId poller_;
  // The most that moves at once.
  uint32_t lot_frames_;
  PollerId last_asked_;
  uint64_t taken_when_asked_ = 0;
  bool asking_ = false;
};

}  // namespace evfs
