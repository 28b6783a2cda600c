// Finding the blobs in a store's metadata, and what is wrong with it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/blob/blob_pages.h"
#include "evfs/blob/metadata_image.h"
#include "evfs/blob/super_block.h"

namespace evfs::blobstore {

struct StoreScan {
  // The sound blobs, by id. Of two that claim one cluster, only the first is here.
  std::vector<BlobRecord> blobs;
  std::optional<BlobId> super_blob;
  std::vector<std::string> problems;
};

// Follows a root and its chain. On failure, whose message is the cause, `blob` holds the sound
// part.
Status ReadBlob(const Geometry& geometry, const MetadataImage& image, uint32_t root,
                BlobRecord& blob);

// Takes any bytes, in time and memory that are linear in the size of the store.
StoreScan ScanStore(const SuperBlock& super, const MetadataImage& image);

// EUCLEAN if the scan found a problem.
Status RequireSound(const StoreScan& scan);

}  // namespace evfs::blobstore
