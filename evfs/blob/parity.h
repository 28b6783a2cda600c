// The parity of a group of metadata pages, from which any one of them can be rebuilt. It lies in a
// page from the far end of the metadata, unless a blob has that.
#pragma once

#include <cstdint>
#include <optional>

#include "evfs/blob/metadata_image.h"
#include "evfs/blob/super_block.h"

namespace evfs::blobstore {

// Page numbers are the device's.
class ParityGroup {
 public:
  ParityGroup(const Geometry& geometry, uint32_t index) : geometry_(geometry), index_(index) {}
  static uint32_t IndexOf(const Geometry& geometry, uint32_t page) {
    return (page - geometry.metadata_start()) / kGroupPages;
  }

  uint32_t first() const { return geometry_.metadata_start() + index_ * kGroupPages; }
  uint32_t end() const { return std::min(first() + kGroupPages, geometry_.metadata_end()); }
  uint32_t parity_page() const { return geometry_.metadata_end() - 1 - index_; }

  // Gives whether that changed the image.
  bool UpdateParity(MetadataImage& image) const;
  // If just one page is not what the parity says, gives its number, and its bytes in `rebuilt`.
  std::optional<uint32_t> Rebuild(const MetadataImage& image, Page rebuilt) const;

 private:
  // A bit for each page.
  struct Members {
    uint32_t sealed = 0;
    uint32_t garbled = 0;
  };

  // XORs the sealed pages into `sum`.
  Members Add(const MetadataImage& image, Page sum) const;

  const Geometry& geometry_;
  const uint32_t index_;
};

}  // namespace evfs::blobstore
