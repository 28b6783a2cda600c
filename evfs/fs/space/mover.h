#pragma once

#include <cstdint>
#include <span>

#include "evfs/base/counters.h"
#include "evfs/base/page_buffer.h"
#include "evfs/fs/space/placement.h"

namespace evfs::fs {

// Moves a shard's pages to better places. It holds a file for the copy of one cluster at a time. A
// move is logged after the copy, so a power cut leaves either place whole.
class Mover {
 public:
  // All that it touches.
  struct Parts {
    BlobData& store;
    const Packs& packs;

    Counters& counters;
    FileTable& files;
    Layouts& layouts;
    JournalLink& journal;
    DirtyPages& dirty;
    Placement& placement;
    OnFirstPoller<Space> space;
  };

  explicit Mover(const Parts& parts) : parts_(parts) {}

  // Moves clusters from the file's highest slots to unused ones, counting `moves` down, and cuts
  // off the end of its blob.
  Task<Status> Trim(File& file, uint32_t& moves);
  // As in ShardService.
  Task<Status> TrimAll(uint32_t moves);
  Task<Status> Evacuate(std::span<const uint32_t> packs);
  // Gives a slot to a cluster that is scattered over packs, if there is room.
  Task<Status> Gather(ClusterId cluster);

 private:
  FileUse Use(uint32_t inode);
  Task<Status> Read(const File& file, std::span<const uint32_t> pages, const PageBuffer& buffer);
  Task<Status> Transfer(bool write, BlobAddress address, iovec buffer);
  Task<Status> MoveToFreeSlot(File& file, uint32_t cluster);
  Task<Status> MoveToNewBlocks(File& file, std::span<const uint32_t> pages);
  Task<Status> EvacuateCluster(FileUse file, uint32_t cluster, std::span<const uint32_t> packs);

  const Parts parts_;
};

}  // namespace evfs::fs
