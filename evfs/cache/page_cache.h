#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "evfs/base/counters.h"
#include "evfs/base/cpu.h"
#include "evfs/base/sync.h"
#include "evfs/cache/frame_share.h"
#include "evfs/cache/trial_history.h"
#include "evfs/shm/commons.h"
#include "evfs/shm/view.h"

namespace evfs {

// One poller's frames of the view: which page of its files each holds, in what state, and which to
// evict next. It does no I/O. Any call that takes a frame may evict any kClean one.
//
// Pages that a sequential reader brings are *on trial*. Once those take an eighth of the cache, the
// oldest go first, unless they have been read twice. So a scan leaves the working set alone.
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
    enum class Trial : uint8_t { kNone, kFirst, kSecond };
    Trial trial = Trial::kNone;
    // For DirtyPages: the bytes that are neither in the journal nor in their place. Empty if the
    // end is 0.
    uint16_t unlogged_begin = 0;
    uint16_t unlogged_end = 0;
    // The other frames of the inode, or for `next` the free list.
    FrameId previous = 0;
    FrameId next = 0;
    // Among those on trial.
    FrameId older = 0;
    FrameId newer = 0;
  };

  // A Page for every frame, which only the poller that has the frame touches. Like a frame, it
  // takes memory once it is used.
  using Pages = std::unique_ptr<Page[], decltype(&free)>;
  static Pages AllocatePages(uint32_t frames) {
    return {static_cast<Page*>(calloc(frames + 1, sizeof(Page))), free};
  }

  PageCache(shm::View view, shm::Commons* commons, Page* pages, PollerId poller, Counters& counters)
      : view_(view),
        index_(view.page_index(poller)),
        commons_(commons),
        counters_(counters),
        pages_(pages),
        share_(view, poller),
        history_(view.geometry().frames) {}

  FrameId Find(uint32_t inode, uint32_t page) const { return view_.FindFrame(index_, inode, page); }
  Page& page(FrameId frame) { return pages_[frame]; }
  State state(FrameId frame) const { return pages_[frame].state; }
  uint32_t page_number(FrameId frame) const { return view_.frame(frame).page; }
  std::byte* bytes(FrameId frame) const { return view_.frame_bytes(frame); }
  void NoteRead(FrameId frame, uint64_t offset_bytes) { commons_->NoteRead(frame, offset_bytes); }
  // For a store that is coming, in this order. GCC drops a call that only prefetches.
  [[gnu::always_inline]] void PrefetchBucket(uint32_t inode, uint64_t offset_bytes) const {
    __builtin_prefetch(&index_.bucket(inode, offset_bytes / kPageBytes));
  }
  [[gnu::always_inline]] void PrefetchFrame(uint32_t inode, uint64_t offset_bytes) const {
    __builtin_prefetch(&view_.frame(index_.bucket(inode, offset_bytes / kPageBytes)));
  }
  [[gnu::always_inline]] void PrefetchBytes(uint32_t inode, uint64_t offset_bytes) const {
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
  // For such a frame, if a sequential reader wants it.
  void PutOnTrial(FrameId frame);
  // Shows it to programs, as kClean.
  void EndFill(FrameId frame);
  // Moves a kWriting frame's page to a new kClean frame. There must be room.
  FrameId Supersede(FrameId frame);
  void SetState(FrameId frame, State state);
  void Drop(FrameId frame);
  // They are taken again in the order of their memory. Pages that follow each other there are one
  // piece to a drive, which has room for only so many.
  void DropAll(std::vector<FrameId> frames);

  // Changes bytes that programs may be reading.
  void Store(FrameId frame, size_t offset_bytes, std::span<const std::byte> data) {
    const shm::Version::Change change(view_.frame(frame).version);
    std::memcpy(bytes(frame) + offset_bytes, data.data(), data.size());
  }
  // Takes a kClean frame for a page that has none, with zeroes around `data`. There must be room.
  FrameId StoreNew(uint32_t inode, uint32_t page, size_t offset_bytes,
                   std::span<const std::byte> data);
  void ZeroFrom(FrameId frame, size_t offset_bytes);

  // The inode's frames for the pages in [first, end), in no order.
  std::vector<FrameId> FramesOf(uint32_t inode, uint32_t first, uint32_t end) const;

  uint32_t capacity() const { return share_.size(); }
  uint32_t used() const { return used_; }
  uint32_t dirty() const { return dirty_; }
  // Frames that cannot be evicted.
  uint32_t held() const { return held_; }

  // For FrameTrade and MappedPages.
  uint64_t evictions() const { return evictions_; }
  uint64_t frames_taken() const { return frames_taken_; }
  uint64_t hand() const { return share_.hand(); }
  // Those that it can spare, or else those that it evicts: for another poller, before its hand
  // reaches `until_hand`.
  FrameLot GiveUpFrames(uint32_t max_frames, std::optional<uint64_t> until_hand);
  // Whether its own poller has asked for frames in vain since the last call.
  bool TakeRefusal() { return std::exchange(refused_, false); }
  void AddFrames(const FrameLot& lot);

 private:
  struct Resident {
    FrameId first = 0;
    uint32_t count = 0;
  };

  Resident& ResidentOf(uint32_t inode) { return by_inode_[view_.sharding().IndexOf(inode)]; }
  bool EvictIfCold(FrameId frame, bool even_if_touched);
  void JoinTrials(FrameId frame, Page::Trial trial);
  void LeaveTrials(FrameId frame);
  bool EvictFromTrials();
  FrameId TakeFrame();
  void Evict();
  void Link(FrameId frame, uint32_t inode, uint32_t page);
  void Unlink(FrameId frame);

  shm::View view_;
  const shm::View::PageIndex index_;
  shm::Commons* commons_;
  Counters& counters_;
  Page* const pages_;
  FrameShare share_;
  TrialHistory history_;
  FrameId oldest_trial_ = 0;
  FrameId newest_trial_ = 0;
  uint32_t trials_ = 0;
  // By Sharding::IndexOf().
  std::vector<Resident> by_inode_;
  FrameId free_list_ = 0;
  uint64_t frames_taken_ = 0;
  // Those that made room for another page of its own.
  uint64_t evictions_ = 0;
  bool refused_ = false;
  uint32_t used_ = 0;
  uint32_t dirty_ = 0;
  uint32_t held_ = 0;
  WaitQueue room_;
};

}  // namespace evfs
