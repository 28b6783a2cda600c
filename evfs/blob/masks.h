#pragma once

#include "evfs/base/page_buffer.h"
#include "evfs/blob/scan.h"

namespace evfs::blobstore {

// The device pages between the super block and the metadata, as an unload of a store with these
// blobs would write them. With them a load need not replay every metadata page.
PageBuffer EncodeMasks(const Geometry& geometry, std::span<const BlobRecord> blobs);

}  // namespace evfs::blobstore
