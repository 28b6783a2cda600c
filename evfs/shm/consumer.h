// One poller's end of a channel, and its half of the ticket and sleep protocols.
// Whatever the program has written to the shared memory, nothing here leaves its bounds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "evfs/shm/commons.h"
#include "evfs/shm/descriptor.h"
#include "evfs/shm/session.h"
#include "evfs/shm/view.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace evfs::shm {

class Consumer {
 public:
  enum class Next : uint8_t { kRecord, kEmpty, kGarbage };

  Consumer(SessionMemory& session, uint32_t channel, PollerId poller)
      : channel_(&session.channels[channel]),
        ring_(&session.ring(channel, poller)),
        buffer_(session.buffers[channel]) {}

  Channel& channel() const { return *channel_; }
  std::byte* buffer() const { return buffer_; }
  void AllowPages(uint64_t pages) { ring_->allowed_pages = pages; }
  // Where the next record starts.
  uint64_t position() const { return position_; }

  // Notes how far the ring is filled. Returns whether there is anything to take.
  bool Refresh() {
    // Pairs with the release in Submitter::Publish().
    tail_ = ring_->tail.load(std::memory_order_acquire);
    if (tail_ == position_) return false;
    // A call spans several lines, which can come from the writer's core side by side.
    for (uint64_t line = 1; line < 4 && position_ + line * kCacheLineBytes < tail_; ++line) {
      __builtin_prefetch(ring_->bytes + (position_ + line * kCacheLineBytes) % kRingBytes);
    }
    return true;
  }

  // Copies the next descriptor. Its payload stays in the ring until Release() passes it.
  Next Take(Descriptor& descriptor, const std::byte*& payload);

  // Gives the ring back up to `position`.
  void Release(uint64_t position) {
    head_ = position;
    // Pairs with the acquire in Submitter::Reserve().
    ring_->head.store(position, std::memory_order_release);
  }

  void Answer(uint16_t slot, uint32_t serial, const Reply& reply) {
    Channel::Slot& target = channel_->slots[std::min(slot, kPredictionSlot)];
    target.reply = reply;
    ShowToSanitizer(Step::kAnswer);
    // Pairs with the acquire in Submitter::TakeReply().
    target.done_serial.store(serial, std::memory_order_release);
  }

  // Call after Release() or Answer().
  void WakeIfAsleep();

 private:
  enum class Step : uint8_t { kTake, kAnswer };

  // Pollers take turns with a channel's buffer and slots in an order that the program keeps, and
  // TSan cannot see the program.
  void ShowToSanitizer([[maybe_unused]] Step step) const {
#ifdef __SANITIZE_THREAD__
    step == Step::kTake ? __tsan_acquire(channel_) : __tsan_release(channel_);
#endif
  }

  Channel* channel_;
  Ring* ring_;
  std::byte* buffer_;
  uint64_t head_ = 0;
  uint64_t position_ = 0;
  uint64_t tail_ = 0;
};

// Has the thread ask again for the lock that it waits for.
void RingLockBell(SessionMemory& session, uint32_t thread);

// Shows programs that an engine serves the view, until End() or the death of the calling thread.
class Life {
 public:
  explicit Life(const View& view);
  Life(const Life&) = delete;
  ~Life() { End(); }

  void End();

 private:
  pthread_mutex_t* mutex_;
};

inline void PublishWatermark(const View& view, uint32_t lane, uint64_t count) {
  std::atomic<uint64_t>& watermark = view.header().watermarks[lane].value;
  // Readers keep their copy of the line while nothing changes.
  if (watermark.load(std::memory_order_relaxed) == count) return;
  // Pairs with the acquire in Watermark::Read().
  watermark.store(count, std::memory_order_release);
}

// Whether a later write or a fill may have come before this write, which is not yet applied. Then
// another bump came between its writer's two, so that one waits for it.
inline bool WasOvertaken(const View& view, const Descriptor& write) {
  return view.header().watermarks[LaneOf(write.node.inode)].Read() >
         write.ticket + Commons::Counter::kBegin;
}

// For a poller after the first. It returns at once if the count is no longer `seen`.
void SleepOnDoorbell(Commons::Doorbell& doorbell, uint32_t seen, int64_t timeout_ns);
void WakeByDoorbell(Commons::Doorbell& doorbell);

// `sleep` is non-zero, and differs from the last one. Scan the rings once more before sleeping.
inline void AnnounceSleep(const View& view, PollerId poller, uint32_t sleep) {
  view.header().pollers[poller].sleep.store(sleep, std::memory_order_relaxed);
  // Pairs with Submitter::MustWakeEngine().
  StoreLoadFence();
}

inline void AnnounceAwake(const View& view, PollerId poller) {
  view.header().pollers[poller].sleep.store(0, std::memory_order_relaxed);
}

}  // namespace evfs::shm
