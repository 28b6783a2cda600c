#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>

#include "evfs/base/sync.h"
#include "evfs/blob/blob_store.h"

namespace evfs::fs {

// Joins writes that start in one turn of the poller and lie side by side, as those of many small
// files in a pack do.
class WriteMerger {
 public:
  explicit WriteMerger(BlobData& store) : store_(store) {}

  // As BlobStore::Write(), for buffers of one page each. Writes that were joined fail together.
  Task<Status> Write(BlobId blob, uint64_t offset_bytes, std::span<const iovec> pages);

 private:
  struct Batch;

  BlobData& store_;
  // The latest, while it can still grow.
  std::shared_ptr<Batch> open_;
};

}  // namespace evfs::fs
