#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "evfs/base/range_set.h"
#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/cache/mapped_pages.h"
#include "evfs/cache/store_finder.h"

namespace evfs {

// The memfd that programs map in place of a file. It has the file's size and offsets. The engine
// reaches it with system calls alone, so nothing that a program does to it can fault the engine.
// The file's poller only.
//
// Where it is present(), it has all the file's bytes and any newer stores. All else is a hole, on
// which a program faults. Pages are either *paged*, and may be evicted, or were filled *whole* for
// a program that cannot fault: those stay, and their zeroes are holes too.
class Mapping {
 public:
  // Fails, with the cause, where this kernel's memfds cannot be paged.
  static Status CheckPaging();

  static Result<std::unique_ptr<Mapping>> Create(shm::NodeId node, uint64_t size_bytes,
                                                 MappedPages& pages);
  Mapping(UniqueFd fd, shm::NodeId node, MappedPages& pages)
      : fd_(std::move(fd)), node_(node), pages_(pages) {}
  // Once no program maps it: frees its memory, even if one still has the descriptor.
  void Discard();

  int fd() const { return fd_.get(); }
  uint64_t memory_bytes() const;
  // Byte ranges of whole pages.
  const RangeSet& present() const { return present_; }
  const RangeSet& paged() const { return paged_; }
  StoreFinder& stores() { return stores_; }

  // Whether any of it is, or is about to be, filled whole.
  bool whole() const { return whole_; }
  void BeginWhole() { whole_ = true; }
  // The file has nothing in `range` that is not present. From now on all of it stays.
  void KeepWhole(Range range);
  // Copies in one page of the file, as far as the file has it, unless it is present.
  Status Fill(uint64_t offset_bytes, std::span<const std::byte> bytes, bool paged);
  // Gives memory to the holes that are present, so that nobody faults on them.
  Status Allocate(Range range);
  // Whether a write to this page is still to be applied. It could be older than a store.
  using AwaitsWrite = std::function<bool(uint32_t page)>;
  // Takes out the paged pages of `range`, but for those that hold a store which was not yet found
  // or which a write could undo, or a robust mutex that is locked. After a failure, such a store is
  // lost.
  Status Evict(Range range, const AwaitsWrite& awaits_write);

  // These pass on a change to the file.
  Status Store(uint64_t offset_bytes, std::span<const std::byte> bytes);
  // The program has put the bytes there itself, after its lane's count was `ticket`.
  void NoteStored(Range range, uint64_t ticket);
  Status Resize(uint64_t size_bytes);
  Status Punch(Range range);
  // Whether there has been one since the last call.
  bool TakeChanged() { return std::exchange(changed_, false); }

  // Suspects were compared with the file before its lane's count was past this.
  void NoteScanned(uint64_t count) { first_unscanned_ticket_ = count + 1; }

  // Bytes past the end read as zeroes.
  Status Load(uint64_t offset_bytes, std::span<std::byte> bytes) const;
  // The first offset at or after this one where the memfd holds memory, or UINT64_MAX.
  uint64_t NextData(uint64_t offset_bytes) const;

 private:
  Status Put(uint64_t offset_bytes, std::span<const std::byte> bytes);
  Status PutInHole(uint64_t offset_bytes, std::span<const std::byte> page);
  Status EvictIfUnchanged(Range range, const AwaitsWrite& awaits_write);
  void DropPaged(Range range);

  UniqueFd fd_;
  const shm::NodeId node_;
  MappedPages& pages_;
  uint64_t size_bytes_ = 0;
  uint64_t first_unscanned_ticket_ = 0;
  RangeSet present_;
  RangeSet paged_;
  StoreFinder stores_;
  bool whole_ = false;
  bool changed_ = false;
};

}  // namespace evfs
