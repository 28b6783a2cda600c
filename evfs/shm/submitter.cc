#include "evfs/shm/submitter.h"

#include <algorithm>
#include <cstring>

namespace evfs::shm {

void Submitter::Publish(const Descriptor& descriptor) {
  if (start_ != tail_) channel_->ring[tail_ % kRingBytes] = static_cast<std::byte>(Op::kWrap);
  std::memcpy(channel_->ring + start_ % kRingBytes, &descriptor, sizeof(descriptor));
  // If a signal handler jumps out from here on, the next record publishes this one too.
  std::atomic_signal_fence(std::memory_order_release);
  tail_ = start_ + RecordBytes(descriptor.payload_bytes);
  // Pairs with the acquire in Consumer::Refresh(): a poller never sees a half-filled record.
  channel_->tail.store(tail_, std::memory_order_release);
}

// The most space that the write can need, beyond what this channel has paid for already.
uint32_t Submitter::CostPages(const Descriptor& write) {
  if ((write.flags & kWriteAppend) != 0) {
    // Wherever appends land, they need their own length and at most one cluster more.
    const uint32_t pages = DivideUp(write.payload_bytes, kPageBytes);
    return memo_.append_paid ? pages : pages + kClusterPages;
  }
  const uint64_t end_bytes = write.offset_bytes + write.payload_bytes;
  if (end_bytes <= memo_.backed_prefix_bytes) return 0;
  const uint64_t first = write.offset_bytes / kClusterBytes;
  const uint64_t last = (end_bytes - 1) / kClusterBytes;
  if (first != 0 && first == last && first == memo_.paid_cluster) return 0;
  memo_.backed_prefix_bytes = view_.inode(write.node.inode).backed_prefix_pages * kPageBytes;
  if (end_bytes <= memo_.backed_prefix_bytes) return 0;

  uint32_t pages = 0;
  if (first == 0) {
    pages +=
        DivideUp(std::min(end_bytes, kClusterBytes), kPageBytes) - write.offset_bytes / kPageBytes;
  }
  for (uint64_t cluster = std::max<uint64_t>(first, 1); cluster <= last; ++cluster) {
    if (cluster != memo_.paid_cluster) pages += kClusterPages;
  }
  return pages;
}

void Submitter::Mark(const Descriptor& write, uint64_t count) {
  std::atomic<uint64_t>* const marks = commons_->marks[LaneOf(write.node.inode)];
  const uint64_t end = DivideUp(write.offset_bytes + write.payload_bytes, kPageBytes);
  for (uint64_t page = write.offset_bytes / kPageBytes; page < end; ++page) {
    std::atomic<uint64_t>& mark = marks[page % Commons::kMarks];
    uint64_t seen = mark.load(std::memory_order_relaxed);
    // Pairs with the acquire in Reader::PagesCurrent(). A mark never goes back.
    while (seen < count && !mark.compare_exchange_weak(seen, count, std::memory_order_release)) {
    }
  }
}

bool Submitter::PublishWrite(Descriptor write) {
  // Pairs with View::BumpWriterEpoch(): all that is read below is at least as new as this epoch.
  const uint32_t epoch = view_.header().writer_epoch.load(std::memory_order_acquire);
  if (epoch != memo_.epoch) allowed_pages_ = 0;
  if (epoch != memo_.epoch || write.node != memo_.node) {
    const Inode& inode = view_.inode(write.node.inode);
    memo_ = {.node = write.node,
             .epoch = epoch,
             .mapped = (inode.flags & kInodeMapped) != 0,
             .near_limit = inode.size_bytes > kNearSizeLimitBytes};
  }
  const bool near_limit = (write.flags & kWriteAppend) != 0
                              ? memo_.near_limit
                              : write.offset_bytes + write.payload_bytes > kNearSizeLimitBytes;

  const uint32_t cost = CostPages(write);
  if (cost != 0 && spent_pages_ + cost > allowed_pages_) allowed_pages_ = channel_->allowed_pages;
  const bool in_allowance = !near_limit && (cost == 0 || spent_pages_ + cost <= allowed_pages_);
  write.op = Op::kWrite;
  write.cost_pages = in_allowance ? cost : 0;
  if (in_allowance) write.flags |= kWriteInAllowance;
  if (in_allowance && cost != 0) {
    spent_pages_ += cost;
    if ((write.flags & kWriteAppend) != 0) {
      memo_.append_paid = true;
    } else {
      memo_.paid_cluster = (write.offset_bytes + write.payload_bytes - 1) / kClusterBytes;
    }
  }
  const bool serving = view_.engine_alive();

  std::atomic<uint64_t>& counter = commons_->counters[LaneOf(write.node.inode)].value;
  write.ticket = counter.fetch_add(1, std::memory_order_seq_cst);
  Publish(write);
  // Pairs with ReadCounter(): a poller that sees this bump sees the record too.
  const uint64_t count = counter.fetch_add(1, std::memory_order_seq_cst) + 1;
  if ((write.flags & kWriteAppend) == 0) Mark(write, count);

  // The poller read these lines last. Taking them now keeps the next ticket from waiting for them.
  constexpr uint64_t kAheadBytes = 8 * kCacheLineBytes;
  PrefetchForWrite(channel_->ring + (tail_ + kAheadBytes) % kRingBytes);
  PrefetchForWrite(channel_->ring + (tail_ + kAheadBytes + kCacheLineBytes) % kRingBytes);

  return in_allowance && serving && !memo_.mapped &&
         view_.header().writer_epoch.load(std::memory_order_seq_cst) == epoch;
}

uint32_t Submitter::PublishCall(Descriptor descriptor, Call call, std::string_view name,
                                std::string_view other_name) {
  // 0 is what an unused slot holds.
  if (++serial_ == 0) ++serial_;
  call.serial = serial_;
  call.name_bytes = static_cast<uint16_t>(name.size());
  call.other_name_bytes = static_cast<uint16_t>(other_name.size());
  descriptor.op = Op::kCall;
  descriptor.payload_bytes = static_cast<uint32_t>(CallBytes(name, other_name));

  char* payload =
      reinterpret_cast<char*>(channel_->ring + start_ % kRingBytes + sizeof(Descriptor));
  std::memcpy(payload, &call, sizeof(call));
  std::copy(other_name.begin(), other_name.end(),
            std::copy(name.begin(), name.end(), payload + sizeof(call)));
  Publish(descriptor);
  // Pairs with AnnounceSleep(): the engine sees the record, or MustWakeEngine() sees it asleep.
  commons_->doorbell.fetch_add(1, std::memory_order_seq_cst);
  return call.serial;
}

}  // namespace evfs::shm
