#pragma once

#include <set>
#include <span>

#include "evfs/blob/blob_store.h"
#include "evfs/fs/data/dirty_pages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/log/journal_link.h"
#include "evfs/fs/space/allocator.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/quota.h"
#include "evfs/fs/space/release_queue.h"
#include "evfs/fs/space/space.h"

namespace evfs::fs {

// The page must have a place.
BlobAddress LocatePage(const Layout& layout, const Packs& packs, uint32_t page);

// Where a shard's files' pages lie on the device: giving them places, finding those, and giving
// them up. A record says that a page is valid only once it has been written, and no place is
// written to again until the record that gave it up is durable.
class Placement {
 public:
  // All that it touches.
  struct Parts {
    const Packs& packs;
    shm::View view;

    Layouts& layouts;
    JournalLink& journal;
    Quota& quota;
    DirtyPages& dirty;
    OnFirstPoller<Allocator> allocator;
    OnFirstPoller<ReleaseQueue> releases;
  };

  explicit Placement(const Parts& parts) : parts_(parts) {}

  // The page must be valid, or have been through AssignPlaces().
  BlobAddress Locate(const File& file, uint32_t page) {
    return LocatePage(parts_.layouts[file.number], parts_.packs, page);
  }

  // Sets space aside for the pages [first, end). False, with nothing changed, if the quota lacks
  // it.
  [[nodiscard]] bool TryBack(File& file, uint32_t first, uint32_t end, Space::Claim claim);
  // The same, but it gives ENOSPC only if the volume lacks it. Hold the chain.
  Task<Status> Back(File& file, uint32_t first, uint32_t end, Space::Claim claim);
  // The same for a caller that has seen that they fit, and will have the quota report them.
  void BackUnchecked(File& file, uint32_t first, uint32_t end);

  // Keeps writers from counting on the file's space for as long as some of it may go away.
  class [[nodiscard]] PendingCut {
   public:
    PendingCut(Placement& placement, File& file);
    PendingCut(const PendingCut&) = delete;
    ~PendingCut();

   private:
    Placement& placement_;
    File& file_;
  };

  // The pages [first, end) have been written to their places.
  void NoteWritten(File& file, uint32_t first, uint32_t end);
  // Clusters that have become dense in packs, but lie there in many pieces.
  std::set<ClusterId>& scattered() { return scattered_; }
  void NoteIfScattered(ClusterId cluster);

  // Hold `flush` for the rest.

  // Makes it safe to write these backed pages, which are in order, to the device.
  Task<Status> AssignPlaces(File& file, std::span<const uint32_t> pages);
  // Makes holes of the pages, in the cache and in the journal too. No transfer may be in flight.
  void CutPages(File& file, uint32_t first, uint32_t end);
  // Does that for as much of the range, from its end, as leaves little for CutPages() to do.
  Task<> CutMost(File& file, uint32_t first, uint32_t end);
  static constexpr uint32_t kClustersPerCut = 8;

  // Gives slots, as far as there is room, to those of the clusters from `first` on that are backed
  // whole and have no blocks.
  Task<Status> GiveSlotsAhead(File& file, uint32_t first);
  // Has the file's blob grow by up to that much.
  Task<Status> GrowBlob(File& file, uint32_t clusters);
  // Makes it just as long as its slots need.
  Task<Status> FitBlob(File& file);
  Task<Result<Packs::Run>> AllocateBlocks(uint32_t pages) {
    return parts_.allocator.Ask([pages](Allocator& first) { return first.AllocateBlocks(pages); });
  }
  // Just after the record that gives them up.
  void Release(std::vector<uint32_t> blocks);

 private:
  // Tells writers which pages they may overwrite without paying.
  void PublishBackedPrefix(File& file);
  Task<Status> AssignBlocks(File& file, std::span<const uint32_t> pages);
  Task<Status> GiveSlots(File& file, std::vector<uint32_t> clusters);
  void SetBlob(File& file, Layout::Blob blob);
  void NotePackedWritten(File& file, uint32_t first, uint32_t end);
  void NoteSlotWritten(File& file, uint32_t first, uint32_t end);

  const Parts parts_;
  std::set<ClusterId> scattered_;
};

}  // namespace evfs::fs
