#pragma once

#include <span>

#include "evfs/blob/blob_store.h"
#include "evfs/fs/data/dirty_pages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/log/journal_link.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/quota.h"
#include "evfs/fs/space/release_queue.h"
#include "evfs/fs/space/space.h"

namespace evfs::fs {

struct BlobAddress {
  BlobId blob = 0;
  uint64_t offset_bytes = 0;

  // Whether this is where the page that comes `pages` after `start` would lie in one piece with it.
  bool Continues(BlobAddress start, uint64_t pages) const {
    return blob == start.blob && offset_bytes == start.offset_bytes + pages * kPageBytes;
  }
};

// Where a shard's files' pages lie on the device: giving them places, finding those, and giving
// them up. A record says that a page is valid only once it has been written, and no place is
// written to again until the record that gave it up is durable.
class Placement {
 public:
  // All that it touches.
  struct Parts {
    BlobData& data;
    const Replicated<BlobId>& pack_blobs;
    shm::View view;
    FileTable& files;
    Layouts& layouts;
    JournalLink& journal;
    Quota& quota;
    DirtyPages& dirty;
    OnFirstPoller<BlobStore> store;
    OnFirstPoller<Packs> packs;
    OnFirstPoller<Space> space;
    OnFirstPoller<ReleaseQueue> releases;
  };

  explicit Placement(const Parts& parts) : parts_(parts) {}

  // The page must be valid, or have been through AssignPlaces().
  BlobAddress Locate(const File& file, uint32_t page);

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
  // Trim() for each file that needs it.
  Task<Status> TrimAll();

  // Hold `flush` for the rest.

  // Makes it safe to write these backed pages, which are in order, to the device.
  Task<Status> AssignPlaces(File& file, std::span<const uint32_t> pages);
  // Makes holes of the pages, in the cache and in the journal too. No transfer may be in flight.
  void CutPages(File& file, uint32_t first, uint32_t end);
  // Makes the file's blob no larger than its clusters need.
  Task<Status> Trim(File& file);

 private:
  // Tells writers which pages they may overwrite without paying.
  void PublishBackedPrefix(File& file);
  Task<Status> AssignBlocks(File& file, std::span<const uint32_t> pages);
  Task<Status> ResizeBlob(File& file, uint32_t clusters);
  Task<Status> GrowBlob(File& file);
  void NoteHeadWritten(File& file, uint32_t first, uint32_t end);
  void NoteClusterWritten(File& file, uint32_t first, uint32_t end);
  Task<Status> CopyCluster(BlobId blob, uint32_t from, uint32_t to);
  Task<Status> FillUnusedSlots(File& file);

  const Parts parts_;
};

}  // namespace evfs::fs
