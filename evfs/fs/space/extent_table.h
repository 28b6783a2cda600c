#pragma once

#include <array>
#include <cstdint>

#include "evfs/fs/space/placement.h"

namespace evfs::fs {

// Tells programs where a shard's pages lie, as they ask, so that they can read the device
// themselves. A page is in an extent only while its place holds its current bytes: DirtyPages takes
// it out, and a cut or a move ends all of the file's extents.
class ExtentTable {
 public:
  // All that it touches.
  struct Parts {
    BlobData& store;
    shm::View view;
    PageCache& cache;
    Layouts& layouts;
    Placement& placement;
  };

  explicit ExtentTable(const Parts& parts) : parts_(parts) {}

  // Gives whether the page at that offset is in an extent now. Its neighbours may be too.
  Task<bool> Publish(File& file, uint64_t offset_bytes);

 private:
  using Pages = std::array<uint64_t, kClusterPages / 64>;

  Task<Pages> FindPackedRow(File& file, uint32_t page, uint64_t place);
  bool IsInPlace(const File& file, uint32_t page);
  Task<bool> PublishAround(File& file, uint32_t page);

  const Parts parts_;
};

}  // namespace evfs::fs
