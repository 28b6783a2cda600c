#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/task.h"

namespace evfs {

class Backup;

// Ids are reused as soon as a blob is deleted.
using BlobId = uint64_t;

struct BlobInfo {
  BlobId id = 0;
  uint64_t clusters = 0;
  // What the blob is for: up to 256 bytes, any bytes, kept in an xattr.
  std::string label;
};

// The part of a BlobStore that every poller may use, on a channel of its own.
class BlobData {
 public:
  // As on a Device. A transfer may cross clusters; one past the blob's end gives EINVAL.
  virtual Task<Status> Read(BlobId id, uint64_t offset_bytes, std::span<const iovec> buffers) = 0;
  virtual Task<Status> Write(BlobId id, uint64_t offset_bytes, std::span<const iovec> buffers) = 0;
  // The same as a Write() and a BlobStore::Flush(), but other writes need not become durable. It
  // alone is only for the first poller.
  virtual Task<Status> WriteDurably(BlobId id, uint64_t offset_bytes,
                                    std::span<const iovec> buffers) = 0;
  // Where a page of the blob lies on the device. The rest of its cluster is in a row with it.
  virtual Task<Result<uint64_t>> Locate(BlobId id, uint64_t offset_bytes) = 0;

 protected:
  ~BlobData() = default;
};

// An SPDK Blobstore of thick blobs with clusters of kClusterBytes. It is the first poller's.
//
// Create, Resize, Delete, SetSuperBlob and Grow are atomic in a power cut and durable when they
// return. Those of different blobs may overlap; those of one blob must not. Reads and writes may
// overlap a resize of their blob, within the clusters that it keeps. New clusters hold arbitrary
// bytes. After a failed metadata write, every later metadata change fails. After a failed flush, so
// does every later Flush(). An unknown id gives ENOENT.
class BlobStore : public BlobData {
 public:
  virtual ~BlobStore() = default;

  // Clusters that blobs can own, and those of them that none does.
  virtual uint64_t total_clusters() const = 0;
  virtual uint64_t free_clusters() const = 0;

  // With more blobs than its budget, the store cannot grow as far. Create() does not mind.
  virtual uint64_t blob_budget() const = 0;
  virtual uint64_t blob_count() const = 0;

  // How much of the device it takes, and the most that Grow() accepts.
  virtual uint64_t device_bytes() const = 0;
  virtual uint64_t max_device_bytes() const = 0;
  // The device must be that large. One at a time.
  virtual Task<Status> Grow(uint64_t device_bytes) = 0;

  // Runs it. One at a time, and not while the store is growing, until it is frozen.
  virtual Task<Status> BackUp(Backup& backup) = 0;

  // A line for each metadata page that the load has had to rebuild.
  virtual const std::vector<std::string>& bad_pages() const = 0;
  // Writes those, and any parity that the device lacks.
  virtual Task<Status> Mend() = 0;

  virtual std::vector<BlobInfo> List() const = 0;
  virtual std::optional<BlobId> super_blob() const = 0;
  virtual Task<Status> SetSuperBlob(BlobId id) = 0;

  // ENOSPC changes nothing. `clusters` may be 0; `label` may not be empty.
  virtual Task<Result<BlobId>> Create(std::string label, uint64_t clusters) = 0;
  virtual Task<Status> Resize(BlobId id, uint64_t clusters) = 0;
  // EBUSY for the super blob.
  virtual Task<Status> Delete(BlobId id) = 0;

  // For each further poller, which closes it before Close(), even after a failure. It knows of a
  // change to a blob once it has had a later message from the first.
  virtual Task<Status> OpenChannel() = 0;
  virtual void CloseChannel() = 0;

  virtual Task<Status> Flush() = 0;

  // Must finish before destruction, with nothing else in flight. It frees all that the store holds
  // even when it fails. A store that was loaded and never changed leaves the device untouched.
  virtual Task<Status> Close() = 0;
};

}  // namespace evfs
