#include "evfs/shm/consumer.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace evfs::shm {

Consumer::Next Consumer::Take(Descriptor& descriptor, const std::byte*& payload) {
  while (position_ != tail_) {
    if (tail_ - head_ > kRingBytes || tail_ < position_) return Next::kGarbage;
    const uint64_t offset = position_ % kRingBytes;
    std::memcpy(&descriptor, channel_->ring + offset, sizeof(descriptor));
    // Keeps the compiler from reading the ring again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);

    const bool wrap = descriptor.op == Op::kWrap;
    const uint64_t bytes = wrap ? kRingBytes - offset : RecordBytes(descriptor.payload_bytes);
    if (bytes > tail_ - position_ || bytes > kRingBytes - offset) return Next::kGarbage;
    position_ += bytes;
    if (wrap) continue;
    if (descriptor.op != Op::kWrite && descriptor.op != Op::kCall) return Next::kGarbage;
    payload = channel_->ring + offset + sizeof(descriptor);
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

}  // namespace evfs::shm
