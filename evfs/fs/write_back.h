// Writing dirty pages to their places, and deciding when to.
#pragma once

#include "evfs/fs/volume.h"

namespace evfs::fs {

// Enough small files to make a few large requests of.
inline constexpr uint32_t kMaxFilesAtOnce = 512;

// The file has changes that neither the journal nor the device has.
void QueueForWriteBack(Volume& volume, File& file);

// Starts write-back for the files that are due: the old ones, or all while the cache or the journal
// is filling.
void PumpWriteBack(Volume& volume);

// Starts it for one file now, unless it is running already.
void StartWriteBack(Volume& volume, File& file);

// Writes all that is dirty, then logs the size. Hold `flush`. Success means that the next commit
// makes it durable. After a failure, which is latched, the pages are still dirty.
Task<Status> WriteBack(Volume& volume, File& file);

// Ends when frames may have come free. EIO if none will, because write-back is failing.
Task<Status> WaitForRoom(Volume& volume);

}  // namespace evfs::fs
