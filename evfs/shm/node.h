// Inodes and names, as the engine keeps them and programs read them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <cstring>
#include <string_view>

#include "evfs/base/units.h"
#include "evfs/shm/cell.h"

namespace evfs::shm {

inline constexpr uint32_t kMaxNameBytes = 255;
inline constexpr uint32_t kMaxSymlinkBytes = 4095;
inline constexpr uint32_t kMaxLinks = 65000;
// As on ext4, so that a page number fits 32 bits.
inline constexpr uint64_t kMaxFileBytes = uint64_t{UINT32_MAX} * kPageBytes;
// An append to a larger file might not fit, so it waits for the engine's verdict. So does a write
// that might make a file this large, or the next append could not know.
inline constexpr uint64_t kNearSizeLimitBytes = kMaxFileBytes / 2;

// An inode number is reused; the pair is not. Number 0 is no inode.
struct NodeId {
  uint32_t inode = 0;
  uint32_t generation = 0;

  friend bool operator==(NodeId, NodeId) = default;
};

inline constexpr NodeId kRoot{1, 1};

// Events wait in the file's chain, so its size, times and pages may be behind.
inline constexpr uint32_t kInodeChained = 1;
// A mapping must show a write before that returns.
inline constexpr uint32_t kInodeMapped = 2;
// The pages that a mapping has may be ahead of the cache.
inline constexpr uint32_t kInodeMappedWritable = 4;
// Its poller has let go of the file, and the first is about to free the inode.
inline constexpr uint32_t kInodeGone = 8;
// The view may have extents of it.
inline constexpr uint32_t kInodeLocated = 16;
// A mapping has pages that View::mapped_count() leaves out.
inline constexpr uint32_t kInodeMappedWhole = 32;

// In Inode::watched: the watch is not only on its directory.
inline constexpr uint16_t kWatchedItself = 0x8000;

// The first poller changes it, except for the part of a regular file that follows its content.
struct Inode {
  // For the file's poller: whether this is that file, and not yet gone.
  bool IsLiveFile(uint32_t wanted_generation) const {
    if (wanted_generation == 0 || generation != wanted_generation) return false;
    // Pairs with BeginLife(): the rest is at least as new as the generation.
    std::atomic_thread_fence(std::memory_order_acquire);
    const bool live = S_ISREG(mode) && (flags & kInodeGone) == 0;
    // Pairs with the change of `version` in which it is made again, after it was freed.
    std::atomic_thread_fence(std::memory_order_acquire);
    return live && generation == wanted_generation;
  }
  // The last step of making it.
  void BeginLife(uint32_t new_generation) {
    std::atomic_thread_fence(std::memory_order_release);
    generation = new_generation;
  }

  // A write is applied some time after it returns, and must not undo the time of a later change of
  // the file's names or attributes. A time that is much later shows a clock that was set back.
  bool NeedsChangeTime(int64_t write_ns) const {
    constexpr uint64_t kMaxDelayNs = 10'000'000'000;
    return static_cast<uint64_t>(ctime_ns.get()) - static_cast<uint64_t>(write_ns) > kMaxDelayNs;
  }
  void NoteWriteTime(int64_t write_ns) {
    mtime_ns = write_ns;
    for (int64_t seen = ctime_ns; NeedsChangeTime(write_ns) && !ctime_ns.Replace(seen, write_ns);) {
      seen = ctime_ns;
    }
  }

  Version version;
  // 0 while the inode is free.
  Cell<uint32_t> generation;
  Cell<uint32_t> links;
  Cell<uint32_t> uid;
  Cell<uint32_t> gid;
  Cell<uint16_t> mode;
  // This engine made the inode, and nobody has asked it to sync it.
  Cell<bool> never_synced;

  // The file's own poller changes these, from `flags` to `backed_prefix_pages`, under
  // `content_version`. The first may set the times too.
  Cell<uint8_t> flags;
  Cell<uint64_t> size_bytes;
  Version content_version;
  // Counts the times that bytes were taken out of the file, or moved on the device. It goes on
  // counting when the inode is reused.
  Cell<uint32_t> cuts;
  Cell<int64_t> mtime_ns;
  Cell<int64_t> ctime_ns;
  // Pages that have space set aside, and how many of them are in a row from the file's start.
  Cell<uint32_t> backed_pages;
  Cell<uint32_t> backed_prefix_pages;

  Cell<int64_t> atime_ns;
  // Of a device file, in the kernel's 32-bit encoding.
  Cell<uint32_t> device;
  // Of a directory. The root is its own parent.
  Cell<uint32_t> parent;
  // An EntryRef: a directory's own name, or a symlink's target.
  Cell<uint32_t> entry;
  // An EntryRef: a directory's oldest name.
  Cell<uint32_t> first_child;

  // An EntryRef: its access ACL, if that says more than the mode.
  Cell<uint32_t> acl;
  // The inotify events that somebody wants of it, and kWatchedItself.
  Cell<uint16_t> watched;
  // A directory that has a default ACL.
  Cell<bool> passes_on_acl;
  // F_SET_RW_HINT's. As on ext4, it is not stored.
  Cell<uint8_t> write_hint;
};
static_assert(sizeof(Inode) == 96);

// The place of an Entry in the name arena, in units of kEntryUnitBytes. 0 is no entry.
using EntryRef = uint32_t;
inline constexpr uint32_t kEntryUnitBytes = 16;

// One name in one directory, followed by its bytes. ViewHeader::names guards all of them.
struct Entry {
  Cell<EntryRef> next_in_bucket;
  Cell<uint32_t> hash;
  // 0 while the entry is free, and in a symlink's target.
  Cell<uint32_t> parent;
  Cell<uint32_t> inode;
  // The directory's entries form a ring, in the order of `position`.
  Cell<EntryRef> next_sibling;
  Cell<EntryRef> previous_sibling;
  Cell<uint32_t> position;
  Cell<uint32_t> name_bytes;

  std::string_view name() const { return {reinterpret_cast<const char*>(this + 1), name_bytes}; }
};
static_assert(sizeof(Entry) == 32);

struct NameBucket {
  // Guards which names are in it, and the inodes that they lead to. A lookup needs no other, so it
  // shares no cache line with changes of other names.
  Version version;
  Cell<EntryRef> first;
  // A hint: that entry's inode, which a lookup fetches side by side with the entry.
  Cell<uint32_t> likely_inode;
};

inline uint64_t MixBits(uint64_t value) {
  const __uint128_t product = static_cast<__uint128_t>(value) * 0x9e3779b97f4a7c15;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint32_t HashName(uint32_t parent, std::string_view name) {
  uint64_t hash = MixBits(uint64_t{parent} << 32 | name.size());
  for (; name.size() >= sizeof(uint64_t); name.remove_prefix(sizeof(uint64_t))) {
    uint64_t word = 0;
    std::memcpy(&word, name.data(), sizeof(word));
    hash = MixBits(hash ^ word);
  }
  uint64_t rest = 0;
  for (const char byte : name) rest = rest << 8 | static_cast<unsigned char>(byte);
  return static_cast<uint32_t>(MixBits(MixBits(hash ^ rest)));
}

// Linear hashing: the index grows by one bucket at a time, so no insertion moves all names.
inline uint32_t NameBucketIndex(uint32_t hash, uint32_t bucket_count) {
  const uint32_t mask = UINT32_MAX >> __builtin_clz(bucket_count);
  return (hash & mask) < bucket_count ? hash & mask : hash & mask >> 1;
}

}  // namespace evfs::shm
