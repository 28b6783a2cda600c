// Making a file's changes durable: through the journal if they are small, or else by write-back.
#pragma once

#include <cstdint>

#include "evfs/fs/shard.h"

namespace evfs::fs {

enum class SyncScope : uint8_t { kData, kDataAndTimes };

// Once this succeeds, the next commit makes durable all that had been written to the file. A record
// that must not outrun that data needs Journal::NoteDataExposed() as well.
Task<Status> Persist(Shard& shard, File& file, SyncScope scope, Range stores = kEverything);

// fsync() and fdatasync(). They report a latched failure, once.
Task<Status> SyncFile(Shard& shard, File& file, SyncScope scope, Range stores = kEverything);

// sync_file_range(), for the whole file. As on Linux, it makes nothing durable.
Task<Status> SyncRange(Shard& shard, File& file, uint32_t flags);

// These are for calls that the first poller serves. They come after the writes that had returned.

// Persist(), if the file may need it.
Task<Status> PersistIfActive(Shard& shard, shm::NodeId node);
// Ends once the file's writes are applied, and the stores through its mappings found.
Task<Status> AwaitChanges(Shard& shard, shm::NodeId node);
// Writes every dirty page to its place.
Task<Status> WriteAllBack(Shard& shard);

}  // namespace evfs::fs
