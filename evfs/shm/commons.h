// The commons: one region per engine that every attached program can write. The engine believes
// nothing in it; garbage here can delay or reorder what is in flight, and spoil file offsets.
#pragma once

#include <atomic>
#include <cstdint>

#include "evfs/base/cpu.h"
#include "evfs/shm/cell.h"
#include "evfs/shm/name_claim.h"
#include "evfs/shm/view.h"

namespace evfs::shm {

inline constexpr uint32_t kMaxDescriptions = 1 << 20;

// What dup() and fork() share of an open file. Numbered from 1, and handed out with
// CallKind::kAssignDescriptions.
struct alignas(kCacheLineBytes) Description {
  // These four are the clients' alone.
  std::atomic<uint64_t> offset_bytes;
  std::atomic<uint32_t> open_flags;
  std::atomic<uint32_t> client_state;
  std::atomic<uint64_t> client_word;
  // The client changes it at each reuse, so that a late append cannot touch the next user's.
  Cell<uint32_t> serial;
  // For F_SETOWN_EX and F_SETSIG, if `client_state` says that they were set.
  Cell<int32_t> owner;
  Cell<int32_t> owner_type;
  Cell<int32_t> signal;

  // Where the latest applied append with this description and serial ended. The engine stores it;
  // read it once the file's writes are applied. On a line of its own, so that it does not slow the
  // writer.
  alignas(kCacheLineBytes) Cell<uint64_t> append_end_bytes;
  // The errno of a write to the file that failed while this was open, for its next sync.
  Cell<int32_t> write_error;
  // How many locks the engine has granted through it and not been asked to drop: those that belong
  // to it, with one for each PermitSet, and those that belong to a process and have no permit. They
  // outlast the engine, to show what was lost.
  Cell<uint32_t> own_locks;
  Cell<uint32_t> process_locks;
};

struct Commons {
  // Per poller: bumped with every call, so that one that is letting writes gather stops doing so.
  // All but the first sleep on it, as a futex.
  struct alignas(kCacheLineBytes) Doorbell {
    // Pairs with AnnounceSleep(): the poller sees what was published, or else is seen to sleep.
    void Ring() { count.fetch_add(1, std::memory_order_seq_cst); }
    uint32_t Count() const { return count.load(std::memory_order_acquire); }

    std::atomic<uint32_t> count;
  } doorbells[kMaxPollers];

  // Per lane: bumped before a write is published, which gives its ticket, and again after. The
  // engine puts the same two bumps round a call that may change a file's size, or fills its memfd.
  struct alignas(kCacheLineBytes) Counter {
    // The two add up to a step. The low byte counts those who are between them.
    static constexpr uint64_t kBegin = 257;
    static constexpr uint64_t kEnd = 255;
    static constexpr uint64_t kStep = kBegin + kEnd;
    static constexpr bool NobodyBetween(uint64_t count) { return count % 256 == 0; }

    // Gives the count before.
    uint64_t Begin() { return value.fetch_add(kBegin, std::memory_order_seq_cst); }
    // Gives the count after. Pairs with Read(): a poller that sees this bump sees the record too.
    uint64_t End() { return value.fetch_add(kEnd, std::memory_order_seq_cst) + kEnd; }
    // Makes the second bumps that `count` lacks, unless the counter has moved on from there.
    bool EndAll(uint64_t count) {
      return value.compare_exchange_strong(count, count + count % 256 * kEnd);
    }
    // A scan of the rings after this finds every record that was complete at this count.
    uint64_t Read() const { return value.load(std::memory_order_acquire); }

    std::atomic<uint64_t> value;
  } counters[kAllLanes];

  NameClaim& claim(uint32_t hash) { return claims[hash % NameClaim::kCount]; }
  NameClaim& claim(uint32_t directory, std::string_view name) {
    return claim(HashName(directory, name));
  }
  // Within the first huge page.
  NameClaim claims[NameClaim::kCount];

  // Per lane and class of pages: the highest count at which a write to such a page was complete.
  // Appends leave none, since they change nothing below the file's size. The names' lane has the
  // same for classes of inodes.
  struct Mark {
    // Pairs with the acquire in IsPast(). A mark never goes back.
    void Raise(uint64_t count) {
      uint64_t seen = value.load(std::memory_order_relaxed);
      while (seen < count && !value.compare_exchange_weak(seen, count, std::memory_order_release)) {
      }
    }
    bool IsPast(uint64_t watermark) const {
      return value.load(std::memory_order_acquire) > watermark;
    }

    std::atomic<uint64_t> value;
  };
  static constexpr uint32_t kMarks = 4096;
  Mark& mark(uint32_t lane, uint64_t page_or_inode) { return marks[lane][page_or_inode % kMarks]; }
  Mark marks[kAllLanes][kMarks];

  // Per lane: how often, and when last, a process has stopped mapping a file that it could write.
  // Stores are found later, but must not be dated later.
  struct Unmaps {
    void Note(int64_t now_ns) {
      time_ns = now_ns;
      // Pairs with the acquire in Count(): the time is that of this unmap or a later one.
      count.fetch_add(1, std::memory_order_release);
    }
    uint32_t Count() const { return count.load(std::memory_order_acquire); }

    std::atomic<uint32_t> count;
    Cell<int64_t> time_ns;
  } unmaps[kLanes];

  Description descriptions[kMaxDescriptions];

  // Per frame: set by readers and cleared by eviction. It runs on to the region's end.
  Cell<uint8_t>& touched(FrameId frame) {
    return reinterpret_cast<Cell<uint8_t>*>(this + 1)[frame];
  }

  // A page that is read once, in however many pieces, counts 1, and one that is read again 2.
  void NoteRead(FrameId frame, uint64_t offset_bytes) {
    const uint8_t reads = touched(frame);
    if (reads == 0 || (reads == 1 && offset_bytes % kPageBytes == 0)) touched(frame) = reads + 1;
  }

  static uint64_t BytesFor(uint32_t frames) {
    return RoundUp(sizeof(Commons) + frames + 1, kPageBytes);
  }
};

}  // namespace evfs::shm
