#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/shm/view.h"

namespace evfs {

using shm::FrameId;

// Frames on their way from one poller to another. None holds a page.
struct FrameLot {
  Range never_used;
  std::vector<FrameId> used;
};

// The frames of the cache that one poller has, and its clock hand over those that it has used. A
// frame gets memory only when it is first used.
class FrameShare {
 public:
  // Enough for the largest write, and a read beside it.
  static constexpr uint32_t kMinFrames = 128;

  // To begin with, all pollers have about as many.
  FrameShare(shm::View view, PollerId poller);

  uint32_t size() const { return size_; }

  // 0 if there is none.
  FrameId TakeNeverUsed();

  // Moves the hand to the next frame, of which there must be one.
  FrameId Advance();
  // How far it has come, in a measure that is the same for all pollers.
  uint64_t hand() const { return laps_ * view_.geometry().frames + at_; }
  // Counts laps that were left out, so that it is less than one behind `hand`.
  void SkipLaps(uint64_t hand);

  Range RemoveNeverUsed(uint32_t max_frames);
  void Remove(FrameId frame);
  void Add(const FrameLot& lot);

 private:
  void MarkUsed(FrameId frame);
  void Populate(Range frames);

  shm::View view_;
  uint32_t size_ = 0;
  std::deque<Range> never_used_;
  // A bit for each frame of the cache.
  std::vector<uint64_t> used_;
  uint64_t laps_ = 0;
  FrameId at_ = 0;
  // At the front of `never_used_`: those that have been given memory.
  uint32_t ready_ = 0;
  // How many have been given memory in all, and from how many on to try huge pages.
  uint32_t populated_ = 0;
  uint32_t next_huge_ = 1;
};

}  // namespace evfs
