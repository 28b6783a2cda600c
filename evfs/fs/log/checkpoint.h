#pragma once

#include <cstdint>
#include <string_view>

#include "evfs/base/range_set.h"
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
// has filled since. One call at a time for a `location`, which is of no use after a failure.

// The clusters that it needs to take these records too.
uint64_t CheckpointClustersWith(const LogLocation& location, std::string_view records);
// It makes the blob if there is none, and deletes it for 0.
Task<Status> ResizeCheckpoint(BlobStore& store, LogLocation& location, uint64_t clusters);
// They count from the next StartEpoch() on. The blob grows if it must.
Task<Status> AppendToCheckpoint(BlobStore& store, LogLocation& location, std::string_view records);
// Makes the checkpoint durable, along with all data written before, and empties the journal.
Task<Status> StartEpoch(BlobStore& store, LogLocation& location);

// Writes zeroes to these clusters of the journal.
Task<Status> EraseJournal(BlobStore& store, BlobId journal, Range clusters);
// Makes one copy of the anchor durable.
Task<Status> WriteAnchor(BlobStore& store, const LogLocation& location, uint32_t copy);

// At least what that many bytes of records take in a checkpoint.
constexpr uint64_t CheckpointBytesFor(uint64_t record_bytes) {
  return record_bytes + record_bytes / 8 + 2 * kPageBytes;
}

}  // namespace evfs::fs
