#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "evfs/base/counters.h"
#include "evfs/base/sync.h"
#include "evfs/cache/copy_crew.h"
#include "evfs/shm/commons.h"
#include "evfs/shm/view.h"

namespace evfs {

using shm::FrameId;

// The frames of the view: which page each holds, in what state, and which to evict next. It does
// no I/O. Owning poller only. Any call that takes a frame may evict any kClean one.
class PageCache {
 public:
  enum class State : uint8_t {
    kFree,
    kClean,
    kFilling,
    kDirty,
    // The device is reading it, so its bytes must not change.
    kWriting,
    // kWriting, and a newer copy has taken its place in the index.
    kSuperseded,
  };

  struct Page {
    State state = State::kFree;
    // It waits for a copy of the batch, and its version stays odd until then.
    bool in_batch = false;
    // For DirtyPages: the bytes that are neither in the journal nor in their place. Empty if the
    // end is 0.
    uint16_t unlogged_begin = 0;
    uint16_t unlogged_end = 0;
    // The other frames of the inode, or for `next` the free list.
    FrameId previous = 0;
    FrameId next = 0;
  };

  PageCache(shm::View view, shm::Commons* commons, Counters& counters);

  FrameId Find(uint32_t inode, uint32_t page) const { return view_.FindFrame(inode, page); }
  // The reference lasts until a frame is taken.
  Page& page(FrameId frame) { return pages_[frame]; }
  State state(FrameId frame) const { return pages_[frame].state; }
  uint32_t page_number(FrameId frame) const { return view_.frame(frame).page; }
  std::byte* bytes(FrameId frame) const { return view_.frame_bytes(frame); }
  void Touch(FrameId frame) { commons_->touched(frame) = 1; }
  // For a store that is coming, in this order.
  void PrefetchBucket(uint32_t inode, uint64_t offset_bytes) const {
    __builtin_prefetch(&view_.page_bucket(inode, offset_bytes / kPageBytes));
  }
  void PrefetchFrame(uint32_t inode, uint64_t offset_bytes) const {
    __builtin_prefetch(&view_.frame(view_.page_bucket(inode, offset_bytes / kPageBytes)));
  }
  void PrefetchBytes(uint32_t inode, uint64_t offset_bytes) const {
    const FrameId frame = Find(inode, offset_bytes / kPageBytes);
    if (frame == 0) return;
    PrefetchForWrite(&pages_[frame]);
    PrefetchForWrite(bytes(frame) + offset_bytes % kPageBytes);
  }

  // Dirty pages stop short of the whole cache, so that reads go on while writers wait.
  bool HasRoomToDirty(uint32_t frames) const { return held_ + frames <= capacity() / 4 * 3; }
  uint32_t RoomToFill() const {
    return held_ < capacity() / 8 * 7 ? capacity() / 8 * 7 - held_ : 0;
  }
  // Woken whenever I/O on frames has ended.
  WaitQueue& room() { return room_; }

  // Takes a kFilling frame, with arbitrary bytes, for a page that has none. There must be room.
  FrameId BeginFill(uint32_t inode, uint32_t page);
  // Shows it to programs, as kClean.
  void EndFill(FrameId frame);
  // Moves a kWriting frame's page to a new kClean frame. There must be room.
  FrameId Supersede(FrameId frame);
  void SetState(FrameId frame, State state);
  void Drop(FrameId frame);

  // Changes bytes that programs may be reading.
  void Store(FrameId frame, size_t offset_bytes, std::span<const std::byte> data) {
    if (JoinsBatch(frame, data)) return AddToBatch(frame, offset_bytes, data);
    const shm::Version::Change change(view_.frame(frame).version);
    std::memcpy(bytes(frame) + offset_bytes, data.data(), data.size());
  }
  // Takes a kClean frame for a page that has none, with zeroes around `data`. There must be room.
  FrameId StoreNew(uint32_t inode, uint32_t page, size_t offset_bytes,
                   std::span<const std::byte> data);
  void ZeroFrom(FrameId frame, size_t offset_bytes);

  // Between these, the two kinds of store may leave their copying to the crew, if there is one.
  // The data must last, and frames that were stored to must stay kDirty, unread and in place.
  void BeginBatch(CopyCrew* crew) { crew_ = crew; }
  void EndBatch();
  size_t batch_bytes() const { return batch_.empty() ? 0 : crew_->gathered_bytes(); }

  // The inode's frames for the pages in [first, end), in no order.
  std::vector<FrameId> FramesOf(uint32_t inode, uint32_t first, uint32_t end) const;

  uint32_t capacity() const { return view_.geometry().frames; }
  uint32_t used() const { return used_; }
  uint32_t dirty() const { return dirty_; }
  // Frames that cannot be evicted.
  uint32_t held() const { return held_; }

 private:
  struct Resident {
    FrameId first = 0;
    uint32_t count = 0;
  };

  bool JoinsBatch(FrameId frame, std::span<const std::byte> data) const {
    constexpr size_t kMinBytes = 1024;
    return crew_ != nullptr && (data.size() >= kMinBytes || pages_[frame].in_batch);
  }
  void AddToBatch(FrameId frame, size_t offset_bytes, std::span<const std::byte> data);
  void Populate();
  FrameId TakeFrame();
  void Evict();
  void Link(FrameId frame, uint32_t inode, uint32_t page);
  void Unlink(FrameId frame);

  shm::View view_;
  shm::Commons* commons_;
  Counters& counters_;
  // Grows as frames are first used.
  std::vector<Page> pages_{1};
  std::vector<Resident> by_inode_;
  FrameId free_list_ = 0;
  FrameId clock_hand_ = 0;
  // Frames that have been given memory, and from which on to try huge pages.
  uint32_t populated_ = 0;
  uint32_t next_huge_ = 1;
  uint32_t used_ = 0;
  uint32_t dirty_ = 0;
  uint32_t held_ = 0;
  WaitQueue room_;
  CopyCrew* crew_ = nullptr;
  std::vector<FrameId> batch_;
};

}  // namespace evfs
