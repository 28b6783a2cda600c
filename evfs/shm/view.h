// The view: one region per engine that programs map read-only. It holds the inodes, the names and
// the page cache. It is large and sparse; only what is in use takes memory.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "evfs/base/cpu.h"
#include "evfs/base/units.h"
#include "evfs/shm/cell.h"
#include "evfs/shm/node.h"
#include "evfs/shm/sharding.h"

namespace evfs::shm {

// Frames are numbered from 1. 0 is no frame.
using FrameId = uint32_t;

// Says which page a frame of the cache holds. Its version stays odd while it is being filled.
struct Frame {
  // Guards the frame's bytes as well.
  Version version;
  // 0 while the frame is not in the index.
  Cell<uint32_t> inode;
  Cell<uint32_t> page;
  Cell<FrameId> next_in_bucket;
};

// Says where pages of one cluster of a file lie on the device, for programs that read it
// themselves.
struct alignas(kCacheLineBytes) Extent {
  static constexpr uint32_t kPerPoller = 1 << 17;

  bool Describes(uint32_t number, uint32_t inode_cuts, uint32_t of_cluster) const {
    return inode == number && cuts == inode_cuts && cluster == of_cluster;
  }
  bool Has(uint32_t page) const { return (pages[page % kClusterPages / 64] >> page % 64 & 1) != 0; }

  // Guards all but the clearing of a bit.
  Version version;
  Cell<uint32_t> inode;
  // It holds for as long as the inode's count is this.
  Cell<uint32_t> cuts;
  Cell<uint32_t> cluster;
  // Of the cluster's first page, whether or not that lies there.
  Cell<int64_t> device_offset_bytes;
  // A bit for each page that lies in a row with that, and whose bytes there are current.
  Cell<uint64_t> pages[kClusterPages / 64];
};

// How programs may read the device.
enum class DeviceAccess : uint8_t { kNone, kDirect, kMapped };

// Where the parts of a view lie. It follows from its first three fields.
struct ViewGeometry {
  uint32_t max_inodes = 0;
  uint32_t frames = 0;
  Sharding sharding;
  // Of each poller's index of its cached pages.
  uint32_t page_buckets = 0;
  // Of each poller's table of its mapped pages.
  uint64_t mapped_counts = 0;
  uint32_t entry_units = 0;
  uint64_t inodes_offset = 0;
  uint64_t name_buckets_offset = 0;
  uint64_t entries_offset = 0;
  uint64_t page_buckets_offset = 0;
  uint64_t extents_offset = 0;
  uint64_t mapped_counts_offset = 0;
  uint64_t frames_offset = 0;
  uint64_t pages_offset = 0;
  uint64_t total_bytes = 0;

  static ViewGeometry For(uint32_t max_inodes, uint32_t frames, uint32_t pollers);
};

struct ViewHeader {
  ViewGeometry geometry;
  uint64_t volume_id;
  // It differs each time that the volume is served.
  int64_t engine_id;
  uid_t engine_user;
  // Programs then make no changes.
  bool read_only;
  // Whether a kMap call may have kCallPaged.
  bool paging;
  struct {
    DeviceAccess access;
    uint64_t size_bytes;
    // Its answers reach these processors only by way of another.
    cpu_set_t far_processors;
  } device;

  // A robust mutex that the engine holds for as long as it serves. Programs only look at its
  // futex word, which the kernel clears if the engine dies.
  alignas(kCacheLineBytes) pthread_mutex_t life;
  // Changes whenever something that a writer may have relied on, in order not to wait, stops being
  // true: an allowance, a file's backed prefix, a file not being mapped or near the size limit, the
  // engine serving.
  std::atomic<uint32_t> writer_epoch;
  // Odd while changes of names may be predicted. It changes when that stops.
  std::atomic<uint32_t> prediction_epoch;
  // By CLOCK_BOOTTIME. After this, an engine on another machine may have written to the device.
  Cell<int64_t> lease_end_ns;
  // While there are none, nobody need look at Inode::watched.
  Cell<uint32_t> watched_inodes;

  // An EventKey() that all who want it have last in their queues, so that it need not be reported.
  alignas(kLinePairBytes) std::atomic<uint64_t> unread_event;

  // Guards every Entry, the name buckets, and each inode's `parent` and `entry`.
  alignas(kLinePairBytes) Version names;
  // It grows within a change of the two buckets that it concerns.
  alignas(kLinePairBytes) Cell<uint32_t> name_buckets;

  struct alignas(kCacheLineBytes) Poller {
    // Non-zero while it sleeps, and different in each sleep.
    std::atomic<uint32_t> sleep;
    // Where it last was.
    Cell<int32_t> cpu;
    // It has one caller, and goes where that waits for the device.
    Cell<bool> follows;
    // It has stayed awake for that caller, and will sleep while the device works for it.
    Cell<bool> takes_turns;
    // Odd while it evicts mapped pages, by the pins that it has read. See Evicting.
    std::atomic<uint32_t> evicting;
  };
  alignas(kLinePairBytes) Poller pollers[kMaxPollers];

  // Per lane: every write that was complete when the lane's counter had this value is applied, or
  // waits in the chain of an inode that is marked kInodeChained.
  struct alignas(kCacheLineBytes) Watermark {
    // Pairs with the release in PublishWatermark(): what was applied or chained is visible.
    uint64_t Read() const { return value.load(std::memory_order_acquire); }

    std::atomic<uint64_t> value;
  } watermarks[kAllLanes];

  // Per lane: it changes before a memfd is dropped. While it stands, one that a program has is
  // still its file's, and stays so once the program has marked a Reference with kReferenceMapped.
  std::atomic<uint32_t> mapping_epochs[kLanes];
};

constexpr uint64_t EventKey(uint32_t inode, uint32_t event) {
  return uint64_t{inode} << 32 | event;
}

// Typed access to a mapped view. It owns nothing, and is cheap to copy.
class View {
 public:
  View() = default;
  // The header's geometry must be filled in.
  explicit View(void* base) : base_(static_cast<std::byte*>(base)), geometry_(header().geometry) {}

  ViewHeader& header() const { return *reinterpret_cast<ViewHeader*>(base_); }
  const ViewGeometry& geometry() const { return geometry_; }

  const Sharding& sharding() const { return geometry_.sharding; }

  bool engine_alive() const {
    return (__atomic_load_n(&header().life.__data.__lock, __ATOMIC_RELAXED) & FUTEX_TID_MASK) != 0;
  }

  Inode& inode(uint32_t number) const { return At<Inode>(geometry_.inodes_offset)[number]; }
  NameBucket& name_bucket(uint32_t index) const {
    return At<NameBucket>(geometry_.name_buckets_offset)[index];
  }
  NameBucket& name_bucket_for(uint32_t hash) const {
    return name_bucket(NameBucketIndex(hash, header().name_buckets));
  }
  // The second step of a lookup, for those who have other work to do meanwhile.
  void PrefetchEntry(const NameBucket& bucket) const {
    __builtin_prefetch(&entry(bucket.first));
    __builtin_prefetch(&entry(bucket.first) + 1);
    const Inode& likely = inode(bucket.likely_inode);
    __builtin_prefetch(&likely);
    __builtin_prefetch(&likely.mtime_ns);
    __builtin_prefetch(&likely.first_child);
  }
  Entry& entry(EntryRef ref) const {
    return *At<Entry>(geometry_.entries_offset + uint64_t{ref} * kEntryUnitBytes);
  }

  // One poller's hash table of its cached pages.
  struct PageIndex {
    // Neighbouring pages get neighbouring buckets, which keeps a file's part of it compact.
    Cell<FrameId>& bucket(uint32_t inode, uint32_t page) const {
      return buckets[(MixBits(uint64_t{inode} << 32 | page / kClusterPages) + page) & mask];
    }

    Cell<FrameId>* buckets;
    uint32_t mask;
  };
  PageIndex page_index(PollerId poller) const {
    return {At<Cell<FrameId>>(geometry_.page_buckets_offset) +
                uint64_t{poller} * geometry_.page_buckets,
            geometry_.page_buckets - 1};
  }
  // It may describe another. Neighbouring clusters get neighbouring ones.
  Extent& extent(uint32_t inode, uint32_t cluster) const {
    return At<Extent>(geometry_.extents_offset)[sharding().OwnerOf(inode) * Extent::kPerPoller +
                                                (MixBits(inode) + cluster) % Extent::kPerPoller];
  }
  // Not 0 if the file's memfd has been given this page on demand. Other pages count in it too.
  Cell<uint16_t>& mapped_count(uint32_t inode, uint32_t page) const {
    const uint64_t counts = geometry_.mapped_counts;
    return At<Cell<uint16_t>>(
        geometry_.mapped_counts_offset)[sharding().OwnerOf(inode) * counts +
                                        ((MixBits(inode) + page) & (counts - 1))];
  }
  Frame& frame(FrameId id) const { return At<Frame>(geometry_.frames_offset)[id]; }
  std::byte* frame_bytes(FrameId id) const {
    return base_ + geometry_.pages_offset + uint64_t{id - 1} * kPageBytes;
  }

  // Exact for the inode's poller. For a program it is a hint that the frame's version must confirm.
  FrameId FindFrame(PageIndex index, uint32_t inode, uint32_t page) const {
    FrameId id = index.bucket(inode, page);
    for (uint32_t steps = 0; id != 0 && steps <= geometry_.frames; ++steps) {
      const Frame& candidate = frame(id);
      if (candidate.page == page && candidate.inode == inode) return id;
      id = candidate.next_in_bucket;
    }
    return 0;
  }

  // Exact for the first poller. For a program it is a hint that a version must confirm.
  EntryRef FindEntry(uint32_t parent, std::string_view name) const {
    const uint32_t hash = HashName(parent, name);
    return FindEntry(name_bucket_for(hash), hash, parent, name);
  }
  EntryRef FindEntry(const NameBucket& bucket, uint32_t hash, uint32_t parent,
                     std::string_view name) const;

  // Engine only. Once this returns, a write that trusted the old state has either been published
  // or will wait for the engine's verdict.
  void BumpWriterEpoch() const {
    // Pairs with the second ticket and the reload of the epoch in Submitter::PublishWrite().
    header().writer_epoch.fetch_add(1, std::memory_order_seq_cst);
  }

  // Engine only, before it reads the references. Pairs with MappingEpoch().
  void BumpMappingEpoch(uint32_t inode) const {
    header().mapping_epochs[LaneOf(inode)].fetch_add(1, std::memory_order_seq_cst);
  }
  uint32_t MappingEpoch(uint32_t inode) const {
    return header().mapping_epochs[LaneOf(inode)].load(std::memory_order_seq_cst);
  }

 private:
  template <typename T>
  T* At(uint64_t offset) const {
    return reinterpret_cast<T*>(base_ + offset);
  }

  std::byte* base_ = nullptr;
  ViewGeometry geometry_;
};

// The file's poller has one from before it reads the pins until it has evicted. So either it sees a
// Pin, or the program sees this, and waits for its end before it touches the pages.
class [[nodiscard]] Evicting {
 public:
  Evicting(const View& view, uint32_t inode) : count_(CountOf(view, inode)) { ++count_; }
  Evicting(const Evicting&) = delete;
  ~Evicting() { ++count_; }

  static std::atomic<uint32_t>& CountOf(const View& view, uint32_t inode) {
    return view.header().pollers[view.sharding().OwnerOf(inode)].evicting;
  }

 private:
  std::atomic<uint32_t>& count_;
};

}  // namespace evfs::shm
