// Making a file's changes durable: through the journal if they are small, or else by write-back.
#pragma once

#include <cstdint>

#include "evfs/fs/volume.h"

namespace evfs::fs {

enum class SyncScope : uint8_t { kData, kDataAndTimes };

// Once this succeeds, the next commit makes durable all that had been written to the file. A record
// that must not outrun that data needs Journal::NoteDataExposed() as well.
Task<Status> Persist(Volume& volume, File& file, SyncScope scope);

// fsync() and fdatasync(). They report a latched failure, once.
Task<Status> SyncFile(Volume& volume, File& file, SyncScope scope);

// sync_file_range(), for the whole file. As on Linux, it makes nothing durable.
Task<Status> SyncRange(Volume& volume, File& file, uint32_t flags);

// Writes every dirty page to its place.
Task<Status> WriteAllBack(Volume& volume);

// Makes everything durable.
Task<Status> FlushVolume(Volume& volume);

// syncfs(): the same, and it reports a latched failure, once.
Task<Status> SyncVolume(Volume& volume);

}  // namespace evfs::fs
