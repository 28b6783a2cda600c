// Which poller has which files.
#pragma once

#include <cstdint>

#include "evfs/base/poller_id.h"

namespace evfs::shm {

// Writes are ordered within a lane, and each inode belongs to one.
inline constexpr uint32_t kLanes = 1024;
constexpr uint32_t LaneOf(uint32_t inode) { return inode % kLanes; }
// One more orders the changes of names that are not waited for. It is the first poller's.
inline constexpr uint32_t kNamesLane = kLanes;
inline constexpr uint32_t kAllLanes = kLanes + 1;

// Deals the lanes out to the pollers in turn.
class Sharding {
 public:
  constexpr explicit Sharding(uint32_t pollers = 1)
      : pollers_(pollers),
        lanes_each_((kLanes + pollers - 1) / pollers),
        inverse_(((1 << kShift) + pollers - 1) / pollers) {}

  constexpr uint32_t pollers() const { return pollers_; }
  constexpr PollerId OwnerOf(uint32_t inode) const {
    return LaneOf(inode) - Turn(inode) * pollers_;
  }

  // Numbers one poller's inodes in order, with hardly a gap.
  constexpr uint32_t IndexOf(uint32_t inode) const {
    return inode / kLanes * lanes_each_ + Turn(inode);
  }
  // The reverse, for an index that IndexOf() has given.
  constexpr uint32_t InodeAt(PollerId owner, uint32_t index) const {
    return index / lanes_each_ * kLanes + index % lanes_each_ * pollers_ + owner;
  }

 private:
  static constexpr uint32_t kShift = 20;

  // The lane divided by the pollers. Every cached read needs it, and a division would show.
  constexpr uint32_t Turn(uint32_t inode) const { return LaneOf(inode) * inverse_ >> kShift; }

  uint32_t pollers_;
  uint32_t lanes_each_;
  uint32_t inverse_;
};

}  // namespace evfs::shm
