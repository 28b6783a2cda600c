#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "evfs/base/page_buffer.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/tap.h"

namespace evfs {

// Copies the clusters of a store that are in use, as they were at one instant, while it is being
// written to: a write waits until what it would replace has been read. The copy is what a kill of
// the engine could have left. It has no super block until it is whole. First poller only.
class Backup {
 public:
  // `target` must be blank, as large as the store, and polled by the caller.
  explicit Backup(Device& target) : target_(target) {}

  // For BlobStore::BackUp(). Success means that the copy is durable.
  Task<Status> Run(Tap& source, uint64_t device_bytes);
  // Lets all writes through at once, and has Run() fail.
  void Cancel() { Note(Status(ECANCELED)); }

  uint64_t copied_bytes() const { return copied_clusters_ * kClusterBytes; }
  // 0 until it is known.
  uint64_t total_bytes() const { return total_clusters_ * kClusterBytes; }

 private:
  class Frozen;

  void Note(const Status& status);
  Task<> Preserve(Range bytes);
  Task<Status> Copy(uint32_t cluster);
  Task<Status> ReadCopy(uint64_t offset_bytes, iovec buffer);
  Task<Status> FindUsed();
  Task<Status> CopyUsed();
  Task<Status> Complete();

  Device& target_;
  Device* source_ = nullptr;
  // By cluster: it may be in use, and has not been read.
  std::vector<bool> wanted_;
  std::set<uint32_t> reading_;
  // Those that have been, or are being, read, until the target has them.
  std::set<uint32_t> copying_;
  std::vector<PageBuffer> spare_buffers_;
  // The first pages of the first and the last cluster: the super block, and the header of the log,
  // from which a repair could rebuild that.
  PageBuffer first_page_{kPageBytes};
  PageBuffer log_page_{kPageBytes};
  uint64_t copied_clusters_ = 0;
  uint64_t total_clusters_ = 0;
  uint32_t preserving_ = 0;
  TaskGroup copies_;
  WaitQueue progress_;
  Status failure_;
};

}  // namespace evfs
