// A session: one region per attached process, which it and the engine both write. It holds the
// process's references to inodes and one channel per thread, with a ring for each poller. It starts
// as zeroes, and lasts until the last copy of its socket is closed; what is in its rings by then is
// still applied.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "evfs/base/cpu.h"
#include "evfs/base/poller_id.h"
#include "evfs/base/units.h"
#include "evfs/shm/activity.h"
#include "evfs/shm/cell.h"
#include "evfs/shm/descriptor.h"
#include "evfs/shm/lock_permits.h"
#include "evfs/shm/node.h"

namespace evfs::shm {

inline constexpr uint32_t kMaxReferences = 1 << 18;
inline constexpr uint32_t kMaxChannels = 256;
inline constexpr uint32_t kReplySlots = 128;
// One more, since the reply to a prediction may come at any time.
inline constexpr uint16_t kPredictionSlot = kReplySlots;
inline constexpr uint64_t kRingBytes = kMiB;
inline constexpr uint64_t kBufferBytes = kHugePageBytes;
// The most that one kRead or kWriteDirect moves.
inline constexpr uint64_t kMaxTransferBytes = kMiB;

// A thread that waits for a lock asks again at least this often.
inline constexpr int64_t kLockRetryNs = kSecondNs;

inline constexpr uint32_t kReferenceMapped = 1;

// Keeps an inode from being freed: an open file, a working directory or a mapping.
//
// To open: Hold(), then look the name up again. If it still gives this node, the engine will see
// the reference before it frees the inode.
//
// To hand references to a child or across an exec: attach a new session and copy them into it while
// the old ones are still held. The engine reads sessions oldest first, so it misses neither.
// Never move a reference within a table.
struct Reference {
  // Pairs with the StoreLoadFence() between removing a name and reading the references.
  void Hold(NodeId node) { target.store(std::bit_cast<uint64_t>(node), std::memory_order_seq_cst); }
  // Pairs with the acquire in node(): the holder's reads of the inode are over.
  void Release() { target.store(0, std::memory_order_release); }
  NodeId node() const { return std::bit_cast<NodeId>(target.load(std::memory_order_acquire)); }

  std::atomic<uint64_t> target;
  // A description is taken back once no Reference, held or not, names it. So one that another
  // session shares is set to 0 at close, and one that never was shared stays here for reuse.
  Cell<uint32_t> description;
  Cell<uint32_t> flags;
};

// Keeps mapped pages from being evicted: for mlock, and while the kernel uses them.
struct Pin {
  // One for each mapping that a process may have, and some for each thread.
  static constexpr uint32_t kCount = (1 << 16) + (1 << 14);
  // In `node`, while the range is being set.
  static constexpr uint64_t kTaken = UINT64_MAX;

  // Pairs with Evicting.
  void Hold(NodeId file) { node.store(std::bit_cast<uint64_t>(file), std::memory_order_seq_cst); }
  bool Covers(NodeId file, uint64_t begin, uint64_t end) const {
    return node.load() == std::bit_cast<uint64_t>(file) && begin < end_bytes && begin_bytes < end;
  }

  // 0 while it is free.
  std::atomic<uint64_t> node;
  Cell<uint64_t> begin_bytes;
  Cell<uint64_t> end_bytes;
  // The program's alone.
  Cell<Pin*> next;
};

// From one channel to one poller.
struct Ring {
  // Bytes ever published.
  alignas(kCacheLineBytes) std::atomic<uint64_t> tail;

  // Bytes ever consumed.
  alignas(kCacheLineBytes) std::atomic<uint64_t> head;
  // Writes are in the allowance while the sum of their costs stays within this.
  Cell<uint64_t> allowed_pages;

  alignas(kCacheLineBytes) std::byte bytes[kRingBytes];
};

// One thread's way to the engine. One user at a time; it can pass from thread to thread.
struct alignas(kLinePairBytes) Channel {
  // A futex: the thread sets it to 1 before it sleeps, and the engine clears it and wakes it.
  alignas(kCacheLineBytes) std::atomic<uint32_t> asleep;
  // Where the thread last was. Neither side spins for one that is on its own processor.
  Cell<int32_t> cpu;

  struct alignas(kCacheLineBytes) Slot {
    std::atomic<uint32_t> done_serial;
    Reply reply;
  } slots[kReplySlots + 1];

  // Empty files without a name, which the engine has made ahead for predictions. They are numbered,
  // and to be used in order.
  struct alignas(kCacheLineBytes) Spares {
    static constexpr uint32_t kMax = 256;

    // Those before this have been taken back. It changes with ViewHeader::prediction_epoch.
    Cell<uint64_t> begin;
    // The engine's release pairs with the acquire in Predictor::NextSpare().
    std::atomic<uint64_t> end;
    Cell<uint64_t> nodes[kMax];
  } spares;

  // From before the thread stores a write in a mapping until it has published it.
  struct alignas(kCacheLineBytes) Storing {
    Cell<uint64_t> node;
    Cell<uint64_t> begin_bytes;
    Cell<uint64_t> end_bytes;
  } storing;

  // From before the thread's first bump of a lane's counter until after its second.
  class Bumping {
   public:
    // The first bump releases it.
    void Begin(uint32_t lane) { lane_after_.store(lane + 1, std::memory_order_relaxed); }
    // Pairs with the acquire in IsIn(): the second bump is visible.
    void End() { lane_after_.store(0, std::memory_order_release); }
    bool IsIn(uint32_t lane) const {
      return lane_after_.load(std::memory_order_acquire) == lane + 1;
    }

   private:
    std::atomic<uint32_t> lane_after_;
  } bumping;
};

// Its rings follow it.
struct SessionMemory {
  static constexpr uint64_t BytesFor(uint32_t pollers) {
    return RoundUp(sizeof(SessionMemory) + sizeof(Ring) * kMaxChannels * pollers, kPageBytes);
  }
  Ring& ring(uint32_t channel, PollerId poller) {
    return reinterpret_cast<Ring*>(this + 1)[poller * kMaxChannels + channel];
  }

  // Raises a count below to at least `count`. Do so before using a reference, pin or channel.
  static void Raise(std::atomic<uint32_t>& counter, uint32_t count) {
    uint32_t seen = counter.load();
    while (seen < count && !counter.compare_exchange_weak(seen, count)) {
    }
  }

  // The engine looks at this many, from the first.
  std::atomic<uint32_t> channel_count;
  std::atomic<uint32_t> reference_count;
  std::atomic<uint32_t> pin_count;
  // Shown to those who find one of the session's locks in their way. kNoProcess in one that only
  // holds files for children.
  static constexpr int32_t kNoProcess = -1;
  Cell<int32_t> pid;

  // Futexes, which the engine bumps when a lock that a thread waits for may have come free. Read
  // the thread's before asking for the lock, and sleep for as long as it has that value.
  std::atomic<uint32_t>& lock_bell(uint32_t thread) {
    return lock_bells[thread % std::size(lock_bells)];
  }
  std::atomic<uint32_t> lock_bells[1024];

  LockPermits permits;
  Activity activity;

  alignas(kCacheLineBytes) Reference references[kMaxReferences];
  Pin pins[Pin::kCount];
  Channel channels[kMaxChannels];
  // Per channel, for the data of calls. The client divides it among those that it has in flight.
  alignas(kHugePageBytes) std::byte buffers[kMaxChannels][kBufferBytes];
};

// The room that a descriptor takes in a ring. Whole cache lines, so that the writer and the poller
// do not meet on one.
constexpr uint64_t RecordBytes(uint64_t payload_bytes) {
  return RoundUp(sizeof(Descriptor) + payload_bytes, kCacheLineBytes);
}

}  // namespace evfs::shm
