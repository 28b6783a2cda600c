// Getting space back, and making sure that there is some.
#pragma once

#include <cstdint>

#include "evfs/fs/volume.h"
#include "evfs/shm/descriptor.h"

namespace evfs::fs {

// Frees the inodes that have no name and that nobody holds. One with I/O in flight is only doomed.
void ReapOrphans(Volume& volume);

// Makes reusable what has been given up durably.
Task<Status> ReleaseSpace(Volume& volume);

// Takes back all that can be: allowances, orphans, what waits for a commit, and slack in blobs.
Task<Status> Reclaim(Volume& volume);

// Sets space aside for the pages [first, end), or gives ENOSPC. Hold the chain.
Task<Status> Back(Volume& volume, File& file, uint32_t first, uint32_t end);

// How much a change adds to the metadata.
enum class Growth : uint8_t {
  // It works on a full volume.
  kNone,
  // It may use the reserve, as a rename does.
  kSlight,
  kName,
  kNameAndInode,
};

// Waits until a change may be put in the journal, which must follow without a suspension.
Task<Status> AdmitChange(Volume& volume, Growth growth, size_t text_bytes = 0);

// statfs().
Task<shm::VolumeUsage> MeasureUsage(Volume& volume);

}  // namespace evfs::fs
