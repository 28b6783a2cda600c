// The engine's end of a channel, and its half of the ticket and sleep protocols. Owning poller
// only. Whatever the program has written to the shared memory, nothing here leaves its bounds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "evfs/shm/commons.h"
#include "evfs/shm/descriptor.h"
#include "evfs/shm/session.h"
#include "evfs/shm/view.h"

namespace evfs::shm {

class Consumer {
 public:
  enum class Next : uint8_t { kRecord, kEmpty, kGarbage };

  explicit Consumer(Channel* channel) : channel_(channel) {}

  Channel& channel() const { return *channel_; }
  // Where the next record starts.
  uint64_t position() const { return position_; }

  // Notes how far the ring is filled. Returns whether there is anything to take.
  bool Refresh() {
    // Pairs with the release in Submitter::Publish().
    tail_ = channel_->tail.load(std::memory_order_acquire);
    if (tail_ == position_) return false;
    // A call spans several lines, which can come from the writer's core side by side.
    for (uint64_t line = 1; line < 4 && position_ + line * kCacheLineBytes < tail_; ++line) {
      __builtin_prefetch(channel_->ring + (position_ + line * kCacheLineBytes) % kRingBytes);
    }
    return true;
  }

  // Copies the next descriptor. Its payload stays in the ring until Release() passes it.
  Next Take(Descriptor& descriptor, const std::byte*& payload);

  // Gives the ring back up to `position`.
  void Release(uint64_t position) {
    head_ = position;
    // Pairs with the acquire in Submitter::Reserve().
    channel_->head.store(position, std::memory_order_release);
  }

  void Answer(uint16_t slot, uint32_t serial, const Reply& reply) {
    Channel::Slot& place = channel_->slots[slot % kReplySlots];
    place.reply = reply;
    // Pairs with the acquire in Submitter::TakeReply().
    place.done_serial.store(serial, std::memory_order_release);
  }

  // Call after Release() or Answer().
  void WakeIfAsleep();

 private:
  Channel* channel_;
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

// A scan of the rings after this finds every write of the lane that was complete at this count.
inline uint64_t ReadCounter(const Commons& commons, uint32_t lane) {
  // Pairs with the second bump in Submitter::PublishWrite().
  return commons.counters[lane].value.load(std::memory_order_acquire);
}

inline void PublishWatermark(const View& view, uint32_t lane, uint64_t count) {
  std::atomic<uint64_t>& watermark = view.header().watermarks[lane].value;
  // Readers keep their copy of the line while nothing changes.
  if (watermark.load(std::memory_order_relaxed) == count) return;
  // Pairs with the acquire in Reader::IsCurrent().
  watermark.store(count, std::memory_order_release);
}

inline uint32_t ReadDoorbell(const Commons& commons) {
  return commons.doorbell.load(std::memory_order_relaxed);
}

// `sleep` is non-zero, and differs from the last one. Scan the rings once more before sleeping.
inline void AnnounceSleep(const View& view, uint32_t sleep) {
  view.header().sleep.store(sleep, std::memory_order_relaxed);
  // Pairs with Submitter::MustWakeEngine().
  StoreLoadFence();
}

inline void AnnounceAwake(const View& view) {
  view.header().sleep.store(0, std::memory_order_relaxed);
}

}  // namespace evfs::shm
