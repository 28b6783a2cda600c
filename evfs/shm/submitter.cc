#include "evfs/shm/submitter.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace evfs::shm {

Submitter::Submitter(View view, Commons* commons, SessionMemory& session, uint32_t channel)
    : reader_(view, commons),
      channel_(&session.channels[channel]),
      buffer_(session.buffers[channel]),
      end_(ends_) {
  for (PollerId poller = 0; poller < view.sharding().pollers(); ++poller) {
    new (&ends_[poller]) RingEnd{.ring = &session.ring(channel, poller)};
  }
}

[[gnu::always_inline]] inline void Submitter::Publish(const Descriptor& descriptor) {
  if (start_ != end_->tail)
    end_->ring->bytes[end_->tail % kRingBytes] = static_cast<std::byte>(Op::kWrap);
  // Field by field. A wide load of what narrow stores have just made waits for all earlier stores,
  // and those into the ring wait for the poller's core.
  auto& record = *reinterpret_cast<volatile Descriptor*>(end_->ring->bytes + start_ % kRingBytes);
  record.op = descriptor.op;
  record.flags = descriptor.flags;
  record.cost_pages = descriptor.cost_pages;
  record.payload_bytes = descriptor.payload_bytes;
  record.node.inode = descriptor.node.inode;
  record.node.generation = descriptor.node.generation;
  record.offset_bytes = descriptor.offset_bytes;
  record.ticket = descriptor.ticket;
  record.time_ns = descriptor.time_ns;
  record.description = descriptor.description;
  record.description_serial = descriptor.description_serial;
  end_->tail = start_ + RecordBytes(descriptor.payload_bytes);
  // Pairs with the acquire in Consumer::Refresh(): a poller never sees a half-filled record.
  end_->ring->tail.store(end_->tail, std::memory_order_release);
}

// The most space that the write can need, beyond what this channel has paid for already.
[[gnu::always_inline]] inline uint32_t Submitter::CostPages(const Descriptor& write) {
  Memo& memo = end_->memo;
  if ((write.flags & kWriteAppend) != 0) {
    // Wherever appends land, they need their own length and at most one page more.
    return DivideUp(write.payload_bytes, kPageBytes) + !memo.append_paid;
  }
  const uint64_t end_bytes = write.offset_bytes + write.payload_bytes;
  if (end_bytes <= memo.backed_prefix_bytes) return 0;
  const uint64_t first = write.offset_bytes / kPageBytes;
  const uint64_t end = DivideUp(end_bytes, kPageBytes);
  if (end == memo.paid_end_page && end - first == 1) return 0;
  memo.backed_prefix_bytes = view().inode(write.node.inode).backed_prefix_pages * kPageBytes;
  return end_bytes <= memo.backed_prefix_bytes ? 0 : end - first;
}

// Gives the ticket with which the write is alone.
[[gnu::noinline]] std::optional<uint64_t> Submitter::StoreIfAlone(Descriptor& write) {
  const uint32_t inode = write.node.inode;
  const uint64_t count = reader_.commons().counters[LaneOf(inode)].Read();
  if (end_->memo.mapped_whole || !Commons::Counter::NobodyBetween(count) ||
      ((count == 0 || count != end_->memo.alone_count) &&
       (count != reader_.Watermark(LaneOf(inode)) || !reader_.IsCurrent(inode)))) {
    return std::nullopt;
  }
  const uint64_t size_bytes = view().inode(inode).size_bytes;
  const uint64_t end = write.offset_bytes + write.payload_bytes;
  const bool append = (write.flags & kWriteAppend) != 0;
  // Only the engine may move the end within a page that is there.
  if ((append || end > size_bytes) && size_bytes % kPageBytes != 0 &&
      reader_.AnyMapped(inode, size_bytes, 1)) {
    return std::nullopt;
  }
  std::byte* const payload = end_->ring->bytes + start_ % kRingBytes + sizeof(Descriptor);
  for (uint64_t at = write.offset_bytes; !append && at < std::min(end, size_bytes);) {
    const uint64_t begin = at;
    while (at < std::min(end, size_bytes) && reader_.AnyMapped(inode, at, 1)) {
      at = std::min(end, RoundUp(at + 1, kPageBytes));
    }
    if (at == begin) {
      at = RoundUp(at + 1, kPageBytes);
      continue;
    }
    channel_->storing.begin_bytes = write.offset_bytes;
    channel_->storing.end_bytes = end;
    channel_->storing.node = std::bit_cast<uint64_t>(write.node);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (store_ == nullptr || !store_(store_owner_, write.node, begin,
                                     {payload + (begin - write.offset_bytes), at - begin})) {
      return std::nullopt;
    }
    write.flags |= kWriteStored;
  }
  return count;
}

bool Submitter::PublishWrite(Descriptor write) {
  Memo& memo = end_->memo;
  // Pairs with View::BumpWriterEpoch(): all that is read below is at least as new as this epoch.
  const uint32_t epoch = view().header().writer_epoch.load(std::memory_order_acquire);
  if (epoch != memo.epoch) end_->allowed_pages = 0;
  if (epoch != memo.epoch || write.node != memo.node) {
    const Inode& inode = view().inode(write.node.inode);
    memo = {.node = write.node,
            .epoch = epoch,
            .mapped = (inode.flags & kInodeMapped) != 0,
            .mapped_whole = (inode.flags & kInodeMappedWhole) != 0,
            .near_limit = inode.size_bytes > kNearSizeLimitBytes};
  }
  const bool near_limit = (write.flags & kWriteAppend) != 0
                              ? memo.near_limit
                              : write.offset_bytes + write.payload_bytes > kNearSizeLimitBytes;

  const uint32_t cost = CostPages(write);
  if (cost != 0 && end_->spent_pages + cost > end_->allowed_pages)
    end_->allowed_pages = end_->ring->allowed_pages;
  const bool in_allowance =
      !near_limit && (cost == 0 || end_->spent_pages + cost <= end_->allowed_pages);
  write.op = Op::kWrite;
  write.cost_pages = in_allowance ? cost : 0;
  if (in_allowance) write.flags |= kWriteInAllowance;
  if (in_allowance && cost != 0) {
    end_->spent_pages += cost;
    if ((write.flags & kWriteAppend) != 0) {
      memo.append_paid = true;
    } else {
      memo.paid_end_page = DivideUp(write.offset_bytes + write.payload_bytes, kPageBytes);
    }
  }
  const bool serving = view().engine_alive();

  if (own_writes_.wanted()) own_writes_.Prepare(reader_, write.node);
  Commons& commons = reader_.commons();
  const uint32_t lane = LaneOf(write.node.inode);
  std::optional<uint64_t> lone_ticket;
  if (memo.mapped && in_allowance) [[unlikely]] {
    // A copy, so that the descriptor can stay in registers.
    Descriptor stored = write;
    lone_ticket = StoreIfAlone(stored);
    write.flags = stored.flags;
  }
  channel_->bumping.Begin(lane);
  write.ticket = commons.counters[lane].Begin();
  if (lone_ticket != write.ticket) write.flags &= ~kWriteStored;
  Publish(write);
  const uint64_t count = commons.counters[lane].End();
  channel_->bumping.End();
  bool shown = !memo.mapped;
  if (memo.mapped) [[unlikely]] {
    shown = lone_ticket == write.ticket && count == write.ticket + Commons::Counter::kStep;
    memo.alone_count = shown ? count : 0;
    channel_->storing.node = 0;
  }
  if ((write.flags & kWriteAppend) == 0) {
    const uint64_t end = DivideUp(write.offset_bytes + write.payload_bytes, kPageBytes);
    for (uint64_t page = write.offset_bytes / kPageBytes; page < end; ++page) {
      commons.mark(lane, page).Raise(count);
    }
  }

  // The poller read these lines last. Taking them now keeps the next ticket from waiting for them.
  // The processor does that by itself for a long copy.
  constexpr uint64_t kAheadBytes = 16 * kCacheLineBytes;
  const uint64_t bytes = std::min(RecordBytes(write.payload_bytes), kAheadBytes);
  for (uint64_t at = kAheadBytes - bytes; at < kAheadBytes; at += kCacheLineBytes) {
    PrefetchForWrite(end_->ring->bytes + (end_->tail + at) % kRingBytes);
  }

  const bool certain = in_allowance && serving && shown &&
                       view().header().writer_epoch.load(std::memory_order_seq_cst) == epoch;
  if (own_writes_.wanted() && certain) {
    // A thread may have filled up to two of the longest records beyond the tail, and abandoned
    // them.
    own_writes_.Note(Descriptor(write), count,
                     end_->ring->bytes + start_ % kRingBytes + sizeof(Descriptor),
                     start_ + kRingBytes - 2 * RecordBytes(kMaxWriteBytes));
  }
  return certain;
}

void Submitter::DropUnpublished() {
  for (RingEnd& end : std::span(ends_, view().sharding().pollers())) {
    end.tail = end.ring->tail.load(std::memory_order_relaxed);
    end.memo = {};
  }
  channel_->bumping.End();
}

uint32_t Submitter::Fill(Descriptor& descriptor, Call call, std::string_view name,
                         std::string_view other_name) {
  // 0 is what an unused slot holds.
  if (++serial_ == 0) ++serial_;
  call.serial = serial_;
  call.name_bytes = static_cast<uint16_t>(name.size());
  call.other_name_bytes = static_cast<uint16_t>(other_name.size());
  descriptor.payload_bytes = static_cast<uint32_t>(CallBytes(name, other_name));

  char* payload =
      reinterpret_cast<char*>(end_->ring->bytes + start_ % kRingBytes + sizeof(Descriptor));
  std::memcpy(payload, &call, sizeof(call));
  std::copy(other_name.begin(), other_name.end(),
            std::copy(name.begin(), name.end(), payload + sizeof(call)));
  return call.serial;
}

uint32_t Submitter::PublishCall(Descriptor descriptor, const Call& call, std::string_view name,
                                std::string_view other_name) {
  const uint32_t serial = Fill(descriptor, call, name, other_name);
  descriptor.op = Op::kCall;
  Publish(descriptor);
  reader_.commons().doorbells[poller()].Ring();
  return serial;
}

uint32_t Submitter::PublishPrediction(Descriptor descriptor, const Call& call,
                                      std::string_view name, std::string_view other_name,
                                      uint64_t& count) {
  const uint32_t serial = Fill(descriptor, call, name, other_name);
  descriptor.op = Op::kPrediction;
  Commons::Counter& counter = reader_.commons().counters[kNamesLane];
  descriptor.ticket = counter.Begin();
  Publish(descriptor);
  count = counter.End();
  for (uint64_t line = 4; line < 7; ++line) {
    PrefetchForWrite(end_->ring->bytes + (end_->tail + line * kCacheLineBytes) % kRingBytes);
  }
  return serial;
}

}  // namespace evfs::shm
