// Where a file's pages lie on the device: giving them places, finding those, and giving them up.
#pragma once

#include <cstdint>
#include <span>

#include "evfs/fs/volume.h"

namespace evfs::fs {

struct Place {
  BlobId blob = 0;
  uint64_t offset_bytes = 0;

  // Whether this is where the page that comes `pages` after `start` would lie in one piece with it.
  bool Continues(Place start, uint64_t pages) const {
    return blob == start.blob && offset_bytes == start.offset_bytes + pages * kPageBytes;
  }
};

// The page must be valid, or have been through AssignPlaces().
Place Locate(Volume& volume, const File& file, uint32_t page);

// Sets space aside for the pages [first, end). False, with nothing changed, if it does not fit.
[[nodiscard]] bool TryBack(Volume& volume, File& file, uint32_t first, uint32_t end,
                           Space::Claim claim);
// Tells writers which pages they may overwrite without paying.
void PublishDensePages(Volume& volume, File& file);

// Hold `flush` for the rest.

// Makes it safe to write these backed pages, which are in order, to the device.
Task<Status> AssignPlaces(Volume& volume, File& file, std::span<const uint32_t> pages);

// The pages [first, end) have been written to their places. This one needs no lock.
void NoteWritten(Volume& volume, File& file, uint32_t first, uint32_t end);

// Makes holes of the pages, in the cache and in the journal too. No transfer may be in flight.
void CutPages(Volume& volume, File& file, uint32_t first, uint32_t end);

// Makes the file's blob no larger than its clusters need.
Task<Status> Trim(Volume& volume, File& file);

}  // namespace evfs::fs
