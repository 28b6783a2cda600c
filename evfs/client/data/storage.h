// What of a file is on the device, in the cache, or has space set aside. The caller has checked
// that the engine is alive.
#pragma once

#include "evfs/client/session/attachment.h"

namespace evfs::client {

Status Sync(File& file, bool data_only);
Status SyncVolume(Attachment& attachment);
// As sync_file_range().
Status SyncRange(File& file, int64_t offset_bytes, int64_t length_bytes, uint32_t flags);
// As posix_fadvise().
Status Advise(File& file, int64_t offset_bytes, int64_t length_bytes, uint32_t advice);
// As fallocate().
Status Allocate(File& file, uint32_t mode, int64_t offset_bytes, int64_t length_bytes);

}  // namespace evfs::client
