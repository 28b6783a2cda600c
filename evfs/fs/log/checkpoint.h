#pragma once

#include <cstdint>
#include <string_view>

#include "evfs/base/task.h"
#include "evfs/blob/blob_store.h"
#include "evfs/fs/log/format.h"

namespace evfs::fs {

// Where a volume's durable metadata lies.
struct LogLocation {
  uint64_t volume_id = 0;
  BlobId journal = 0;
  uint32_t journal_pages = 0;
  // Journal segments of any other epoch are left over, and count for nothing.
  uint64_t epoch = 0;
  Anchor anchor;
  BlobId checkpoint = 0;
  // 0 while there is no checkpoint blob.
  uint64_t checkpoint_clusters = 0;
};

// The checkpoint blob is a snapshot of all metadata, followed by the records of each journal that
// has filled since. Both calls make their records durable, along with all data written before, and
// then start a new epoch. One at a time; after a failure, `location` is of no use.
Task<Status> ExtendCheckpoint(BlobStore& store, LogLocation& location, std::string_view records);
Task<Status> ReplaceCheckpoint(BlobStore& store, LogLocation& location, std::string_view snapshot);

// Makes one copy of the anchor durable.
Task<Status> WriteAnchor(BlobStore& store, const LogLocation& location, uint32_t copy);

// At least what that many bytes of records take in a checkpoint.
constexpr uint64_t CheckpointBytesFor(uint64_t record_bytes) {
  return record_bytes + record_bytes / 8 + kPageBytes;
}

}  // namespace evfs::fs
