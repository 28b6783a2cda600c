// The program's end of a channel. It never waits and never enters the kernel: the caller does both.
//
// A write:  Reserve(), copy the data there, PublishWrite(). If that says so, make a kVerdict call.
// A call:   Reserve(CallBytes()), PublishCall(), then wait for TakeReply().
// A wait:   spin briefly; then PrepareSleep(), check once more, FUTEX_WAIT (shared) on
//           futex_word() for the value 1, with a timeout that lets the engine's death be noticed.
// Before any wait, and after a write if Filling(): when MustWakeEngine(), wake poller(). For the
// first, make the bell of handshake.h tick. For another, ring its doorbell and FUTEX_WAKE that.
//
// A write to a mapped file must show in its memfd when it returns. It need not wait for that if it
// is alone in its lane, with nothing of others pending: then it stores its bytes in the pages that
// are there, and no page comes before the write is applied, since the engine fills between two
// bumps. If it turns out not to have been alone, it waits, and the engine stores the bytes once
// more: see WasOvertaken().
//
// Nothing else is visible before the one store that publishes it, so a thread may be abandoned
// anywhere. The engine sees to what it leaves in a counter or a mapping: see Channel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "evfs/shm/commons.h"
#include "evfs/shm/descriptor.h"
#include "evfs/shm/own_writes.h"
#include "evfs/shm/session.h"
#include "evfs/shm/view.h"

namespace evfs::shm {

class Submitter {
 public:
  // Exactly one per channel, for the life of the session.
  Submitter(View view, Commons* commons, SessionMemory& session, uint32_t channel);
  Submitter(const Submitter&) = delete;

  const Reader& reader() const { return reader_; }
  Channel& channel() const { return *channel_; }
  std::byte* buffer() const { return buffer_; }

  PollerId PollerForWrite(NodeId node) const { return view().sharding().OwnerOf(node.inode); }
  PollerId PollerForCall(CallKind kind, NodeId node) const {
    return IsFileCall(kind) ? PollerForWrite(node) : kFirstPoller;
  }
  // Of the latest Reserve(). All below that concerns a ring or a poller means this one.
  PollerId poller() const { return end_ - ends_; }
  void Select(PollerId poller) { end_ = &ends_[poller]; }

  // Where the payload goes, or null while the ring is too full.
  std::byte* Reserve(PollerId poller, size_t payload_bytes) {
    Select(poller);
    RingEnd& end = *end_;
    const uint64_t bytes = RecordBytes(payload_bytes);
    const uint64_t room_to_end = kRingBytes - end.tail % kRingBytes;
    start_ = bytes <= room_to_end ? end.tail : end.tail + room_to_end;
    if (start_ + bytes - end.head > kRingBytes) {
      // Pairs with the release in Consumer::Release(): the engine has finished with those bytes.
      end.head = end.ring->head.load(std::memory_order_acquire);
      if (start_ + bytes - end.head > kRingBytes) return nullptr;
    }
    return end.ring->bytes + start_ % kRingBytes + sizeof(Descriptor);
  }

  // Publishes the reserved write. The caller fills in `payload_bytes`, `node`, `offset_bytes`,
  // `time_ns`, and for an append the flag and the description. Returns true if the write can no
  // longer fail for space and nobody could tell that it is not yet applied.
  [[nodiscard]] bool PublishWrite(Descriptor write);

  // Puts bytes in pages that the file's memfd has. False if one is not there.
  using Store = bool (*)(void* owner, NodeId node, uint64_t offset_bytes,
                         std::span<std::byte> bytes);
  void set_store(Store store, void* owner) {
    store_ = store;
    store_owner_ = owner;
  }

  // As OwnWrites has them.
  std::optional<size_t> ReadOwn(NodeId node, uint64_t offset_bytes, std::span<std::byte> buffer) {
    return own_writes_.Read(reader_, node, offset_bytes, buffer, ends_[PollerForWrite(node)].tail);
  }
  bool Amend(Attributes& attributes) { return own_writes_.Amend(reader_, attributes); }

  static size_t CallBytes(std::string_view name, std::string_view other_name) {
    return sizeof(Call) + name.size() + other_name.size();
  }
  // Fills in the lengths and the serial, and returns the serial. `call.slot` must be idle.
  uint32_t PublishCall(Descriptor descriptor, const Call& call, std::string_view name,
                       std::string_view other_name);

  // For Predictor. The same, and `count` is that of the names' lane afterwards.
  uint32_t PublishPrediction(Descriptor descriptor, const Call& call, std::string_view name,
                             std::string_view other_name, uint64_t& count);

  bool Answered(uint16_t slot, uint32_t serial) const {
    // Pairs with the release in Consumer::Answer(): the reply and the buffer are filled.
    return channel_->slots[slot].done_serial.load(std::memory_order_acquire) == serial;
  }
  std::optional<Reply> TakeReply(uint16_t slot, uint32_t serial) const {
    if (!Answered(slot, serial)) return std::nullopt;
    return channel_->slots[slot].reply;
  }

  // After a thread was abandoned. Or its record would go out with the next, and undo later ones.
  void DropUnpublished();

  // Whether the engine has taken all that was published.
  bool Drained() const {
    return end_->ring->head.load(std::memory_order_relaxed) ==
           end_->ring->tail.load(std::memory_order_relaxed);
  }

  // How much more than `bytes` the ring holds.
  uint64_t BacklogOver(uint64_t bytes) {
    if (end_->tail - end_->head <= bytes) return 0;
    // As in Reserve().
    end_->head = end_->ring->head.load(std::memory_order_acquire);
    return std::max(end_->tail - end_->head, bytes) - bytes;
  }

  // Whether so much has gathered in the ring that a sleeping engine should start on it.
  bool Filling() {
    if (end_->tail - end_->checked_tail < kRingBytes / 8) return false;
    end_->checked_tail = end_->tail;
    return true;
  }

  // Tells the poller where this thread is, and gives whether it is there too.
  bool SharesProcessor(int32_t cpu) {
    if (cpu != cpu_) channel_->cpu = cpu_ = cpu;
    return view().header().pollers[poller()].cpu == cpu;
  }
  bool Follows() const { return view().header().pollers[poller()].follows; }
  bool TakesTurns() const { return view().header().pollers[poller()].takes_turns; }
  // True once per sleep of the engine.
  bool MustWakeEngine() {
    // Pairs with AnnounceSleep(), through the locked instruction that follows each publication.
    const uint32_t sleep = view().header().pollers[poller()].sleep.load(std::memory_order_seq_cst);
    if (sleep == 0 || sleep == end_->woken_sleep) return false;
    end_->woken_sleep = sleep;
    return true;
  }

  // Pairs with the fence in Consumer::WakeIfAsleep().
  void PrepareSleep() { channel_->asleep.exchange(1, std::memory_order_seq_cst); }
  void* futex_word() const { return &channel_->asleep; }

 private:
  // What is known of the file written last, for as long as the writer epoch stands.
  struct Memo {
    NodeId node;
    uint32_t epoch = 0;
    bool mapped = false;
    bool mapped_whole = false;
    bool near_limit = false;
    bool append_paid = false;
    uint64_t backed_prefix_bytes = 0;
    // The page before this one has been paid for.
    uint64_t paid_end_page = 0;
    // Of a mapped file: its lane's count after a write that was alone, or 0.
    uint64_t alone_count = 0;
  };

  struct RingEnd {
    Ring* ring = nullptr;
    uint64_t tail = 0;
    uint64_t head = 0;
    uint64_t checked_tail = 0;
    uint64_t spent_pages = 0;
    uint64_t allowed_pages = 0;
    uint32_t woken_sleep = 0;
    Memo memo = {};
  };

  uint32_t CostPages(const Descriptor& write);
  std::optional<uint64_t> StoreIfAlone(Descriptor& write);
  void Publish(const Descriptor& descriptor);
  uint32_t Fill(Descriptor& descriptor, Call call, std::string_view name,
                std::string_view other_name);
  const View& view() const { return reader_.view(); }

  Reader reader_;
  Channel* channel_;
  std::byte* buffer_;
  RingEnd* end_;
  uint64_t start_ = 0;
  uint32_t serial_ = 0;
  int32_t cpu_ = 0;
  Store store_ = nullptr;
  void* store_owner_ = nullptr;
  OwnWrites own_writes_;
  // Only as many are made as there are pollers, so that the rest costs no memory.
  union {
    RingEnd ends_[kMaxPollers];
  };
};

}  // namespace evfs::shm
