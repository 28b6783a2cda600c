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

struct Attributes {
  NodeId node;
  uint32_t mode = 0;
  uint32_t links = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t device = 0;
  uint32_t backed_pages = 0;
  uint32_t flags = 0;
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

  // One component. "." and ".." are not names.
  Answer Lookup(NodeId directory, std::string_view name, NodeId& found) const;
  // Of a removed directory, the one that it was in, which may have been freed.
  Answer Parent(NodeId directory, NodeId& found) const;
  // A directory's name in its parent (empty for the root), or a symlink's target. Copies what fits,
  // and gives the whole length.
  Answer OwnText(NodeId node, std::span<char> text, size_t& length) const;

  // Some name of an inode. It looks in the directory `home` first, and then through every name of
  // the volume. It may miss a name that changes meanwhile.
  bool FindName(NodeId node, uint32_t home, NodeId& directory, std::span<char, kMaxNameBytes> name,
                size_t& length) const;

  // Mode, owner and links are always current. A regular file's size, times and pages are current
  // if IsCurrent() was true, or a kAwaitWrites call returned, beforehand.
  Answer ReadAttributes(NodeId node, Attributes& attributes) const;

  // Whether every write to the inode that has returned is applied.
  bool IsCurrent(uint32_t inode) const {
    const uint32_t lane = LaneOf(inode);
    const uint64_t counter = commons_->counters[lane].value.load(std::memory_order_acquire);
    // Pairs with the release in PublishWatermark(): what was applied or chained is visible.
    if (view_.header().watermarks[lane].value.load(std::memory_order_acquire) != counter) {
      return false;
    }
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

 private:
  bool PagesCurrent(uint32_t inode, uint64_t offset_bytes, size_t bytes) const;
  bool CopyFromPage(uint32_t inode, uint64_t offset_bytes, std::span<std::byte> piece) const;

  View view_;
  Commons* commons_ = nullptr;
};

}  // namespace evfs::shm
