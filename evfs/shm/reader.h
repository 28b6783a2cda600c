// What a program can answer by itself, from the view. Any thread, signal handlers included; nothing
// here waits or enters the kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "evfs/shm/commons.h"
#include "evfs/shm/node.h"
#include "evfs/shm/view.h"

namespace evfs::shm {

enum class Answer : uint8_t {
  kFound,
  // No such name, or the inode has been freed.
  kMissing,
  // The engine was changing it. Try again, for as long as the engine is alive.
  kRetry,
};

class Reader;

struct Attributes {
  NodeId node;
  uint32_t mode = 0;
  uint32_t links = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t device = 0;
  uint32_t backed_pages = 0;
  uint16_t flags = 0;
  bool passes_on_acl = false;
  // Null unless it has an access ACL.
  const Reader* acl_reader = nullptr;
  uint64_t size_bytes = 0;
  int64_t atime_ns = 0;
  int64_t mtime_ns = 0;
  int64_t ctime_ns = 0;
};

class Reader {
 public:
  Reader() = default;
  Reader(View view, Commons* commons) : view_(view), commons_(commons) {}

  const View& view() const { return view_; }
  Commons& commons() const { return *commons_; }

  uint64_t Watermark(uint32_t lane) const { return view_.header().watermarks[lane].Read(); }
  bool IsLaneCurrent(uint32_t lane) const {
    const uint64_t count = commons_->counters[lane].Read();
    return Watermark(lane) == count;
  }
  // Whether a prediction that has returned may yet change the name, or the inode's attributes or
  // entries. If so, nothing below is to be believed of them before a kAwaitNames call.
  bool IsPredicted(NodeId directory, std::string_view name) const {
    if (IsLaneCurrent(kNamesLane)) return false;
    const uint32_t hash = HashName(directory.inode, name);
    // The caller is about to look the name up.
    __builtin_prefetch(&view_.name_bucket_for(hash));
    return NameClaim::IsPending(commons_->claim(hash).Read());
  }
  // For a name that is about to be claimed.
  void PrefetchClaim(NodeId directory, std::string_view name) const {
    PrefetchForWrite(&commons_->claim(directory.inode, name));
  }
  bool IsPredicted(uint32_t inode) const {
    return !IsLaneCurrent(kNamesLane) &&
           commons_->mark(kNamesLane, inode).IsPast(Watermark(kNamesLane));
  }

  // As Inode::watched.
  uint32_t Watched(uint32_t inode) const {
    return view_.header().watched_inodes != 0 ? view_.inode(inode).watched.get() : 0;
  }

  // One component. "." and ".." are not names.
  Answer Lookup(NodeId directory, std::string_view name, NodeId& found) const;
  // Of a removed directory, the one that it was in, which may have been freed.
  Answer Parent(NodeId directory, NodeId& found) const;
  // A directory's name in its parent (empty for the root), or a symlink's target. Copies what fits,
  // and gives the whole length.
  Answer OwnText(NodeId node, std::span<char> text, size_t& length) const {
    return ReadText(node, &Inode::entry, text, length);
  }
  // The same for its access ACL.
  Answer Acl(NodeId node, std::span<char> text, size_t& length) const {
    return ReadText(node, &Inode::acl, text, length);
  }

  // Some name of an inode. It looks in the directory `home` first, and then through every name of
  // the volume. It may miss a name that changes meanwhile.
  bool FindName(NodeId node, uint32_t home, NodeId& directory, std::span<char, kMaxNameBytes> name,
                size_t& length) const;

  // Mode, owner and links are always current. A regular file's size, times and pages are current
  // if IsCurrent() was true, or a kAwaitWrites call returned, beforehand.
  Answer ReadAttributes(NodeId node, Attributes& attributes) const;

  // Whether every write to the inode that has returned is applied.
  bool IsCurrent(uint32_t inode) const {
    if (!IsLaneCurrent(LaneOf(inode))) return false;
    const bool chained = (view_.inode(inode).flags & kInodeChained) != 0;
    // Pairs with the end of the inode's Version::Change: a finished chain's work is visible.
    std::atomic_thread_fence(std::memory_order_acquire);
    return !chained;
  }

  struct Copied {
    // How much of the front of the buffer is filled. Bytes past it may have been overwritten.
    size_t bytes = 0;
    // False if the rest, short of the end of the file, needs a kRead call.
    bool complete = false;
  };
  // Reads a regular file that the caller holds a Reference to. Writes that are not yet applied stop
  // it only if they could change what it reads.
  Copied ReadCached(uint32_t inode, uint64_t offset_bytes, std::span<std::byte> buffer) const;

  // Has the processor fetch what the cache holds of that range, and does not wait for it.
  void Prefetch(uint32_t inode, uint64_t offset_bytes, size_t bytes) const;

  // Copies from the cache as it is, up to the first page that is not there. Gives the byte count.
  size_t CopyCached(uint32_t inode, uint64_t offset_bytes, std::span<std::byte> buffer) const;

  // False if the file's memfd has been given none of these pages on demand.
  bool AnyMapped(uint32_t inode, uint64_t offset_bytes, size_t bytes) const;

  // Bytes of a file that lie in a row on the device.
  struct Located {
    uint64_t device_offset_bytes = 0;
    // 0 if the view does not say.
    size_t bytes = 0;
    // Whether the file ends there.
    bool at_end = false;
    uint32_t cuts = 0;
  };
  // For the front of a read. Believe what the device gives only if IsStill() is true afterwards.
  Located Locate(uint32_t inode, uint64_t offset_bytes, size_t bytes) const;
  bool IsStill(NodeId node, const Located& located) const;

 private:
  Answer ReadText(NodeId node, Cell<EntryRef> Inode::* field, std::span<char> text,
                  size_t& length) const;
  struct Content {
    uint64_t size_bytes;
    uint32_t cuts;
  };

  // False if a write that is not yet applied, or a mapping, could change what the read gives.
  bool ReadContent(uint32_t inode, uint64_t offset_bytes, size_t bytes, Content& content) const;
  bool PagesCurrent(uint32_t inode, uint64_t offset_bytes, size_t bytes) const;
  bool CopyFromPage(uint32_t inode, uint64_t offset_bytes, std::span<std::byte> piece) const;

  View view_;
  Commons* commons_ = nullptr;
};

}  // namespace evfs::shm
