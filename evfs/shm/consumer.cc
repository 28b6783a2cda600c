#include "evfs/shm/consumer.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "evfs/base/clock.h"

namespace evfs::shm {

Consumer::Next Consumer::Take(Descriptor& descriptor, const std::byte*& payload) {
  while (position_ != tail_) {
    if (tail_ - head_ > kRingBytes || tail_ < position_) return Next::kGarbage;
    const uint64_t offset = position_ % kRingBytes;
    std::memcpy(&descriptor, ring_->bytes + offset, sizeof(descriptor));
    // Fetching the next records from the writer's core overlaps with the work on this one.
    constexpr uint64_t kAheadBytes = 16 * kCacheLineBytes;
    if (tail_ - position_ > kAheadBytes) {
      __builtin_prefetch(ring_->bytes + (offset + kAheadBytes) % kRingBytes);
    }
    // Keeps the compiler from reading the ring again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);

    const bool wrap = descriptor.op == Op::kWrap;
    const uint64_t bytes = wrap ? kRingBytes - offset : RecordBytes(descriptor.payload_bytes);
    if (bytes > tail_ - position_ || bytes > kRingBytes - offset) return Next::kGarbage;
    position_ += bytes;
    if (wrap) continue;
    if (descriptor.op < Op::kWrite || descriptor.op > Op::kPrediction) return Next::kGarbage;
    ShowToSanitizer(Step::kTake);
    payload = ring_->bytes + offset + sizeof(descriptor);
    return Next::kRecord;
  }
  return Next::kEmpty;
}

void Consumer::WakeIfAsleep() {
  // Pairs with Submitter::PrepareSleep().
  StoreLoadFence();
  if (channel_->asleep.load(std::memory_order_relaxed) == 0) return;
  channel_->asleep.store(0, std::memory_order_relaxed);
  syscall(SYS_futex, &channel_->asleep, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void RingLockBell(SessionMemory& session, uint32_t thread) {
  std::atomic<uint32_t>& bell = session.lock_bell(thread);
  ++bell;
  syscall(SYS_futex, &bell, FUTEX_WAKE, INT32_MAX);
}

void SleepOnDoorbell(Commons::Doorbell& doorbell, uint32_t seen, int64_t timeout_ns) {
  const timespec timeout = ToTimespec(timeout_ns);
  syscall(SYS_futex, &doorbell.count, FUTEX_WAIT, seen, &timeout);
}

void WakeByDoorbell(Commons::Doorbell& doorbell) {
  doorbell.Ring();
  syscall(SYS_futex, &doorbell.count, FUTEX_WAKE, INT32_MAX);
}

Life::Life(const View& view) : mutex_(&view.header().life) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(mutex_, &attributes);
  pthread_mutex_lock(mutex_);
}

void Life::End() {
  if (mutex_ != nullptr) pthread_mutex_unlock(std::exchange(mutex_, nullptr));
}

}  // namespace evfs::shm
