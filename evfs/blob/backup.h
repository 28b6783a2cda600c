#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "evfs/base/page_buffer.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/tap.h"
#include "evfs/blob/late_writes.h"

namespace evfs {

namespace blobstore {
class Guard;
}

// Copies the clusters of a store that are in use, as they were at one instant, while it is being
// written to. Most are copied before that instant, and later writes to them are repeated on the
// target. After it, a write waits until what it would replace has been read. The copy is what a
// kill of the engine could have left. It has no super block until it is whole. First poller only.
class Backup final : Tap::Watcher {
 public:
  // Leaves the disks to programs for a while. It is called after every few MiB.
  using Rest = std::function<Task<Status>()>;

  // `target` must be blank, as large as the store, and polled by the caller.
  explicit Backup(Device& target, Rest rest = {}) : target_(target), rest_(std::move(rest)) {}

  // For BlobStore::BackUp(). Success means that the copy is durable.
  Task<Status> Run(blobstore::Guard& source, uint64_t device_bytes);
  // Makes this the instant, unless that has passed. Only then may the store grow.
  void Freeze() { frozen_ = true; }
  bool frozen() const { return frozen_; }
  // Lets all writes through at once, and has Run() fail.
  void Cancel() { Note(Status(ECANCELED)); }

  uint64_t copied_bytes() const { return copied_clusters_ * kClusterBytes; }
  // An estimate until the instant, and 0 at first.
  uint64_t total_bytes() const { return total_clusters_ * kClusterBytes; }

 private:
  class Frozen;

  void Note(const Status& status);
  Task<> BeforeWrite(Range bytes) override;
  Task<> AfterWrite(uint64_t offset_bytes, std::span<const iovec> buffers) override;
  Task<> Preserve(Range bytes);
  Task<Status> Copy(uint32_t cluster);
  Task<Status> ReadCopy(uint64_t offset_bytes, iovec buffer);
  Task<Status> MarkUsed(const blobstore::Guard& guard, std::vector<bool>& used);
  Task<> Sweep(const std::vector<bool>& used, bool early);
  Task<Status> CopyUsed(const blobstore::Guard& live);
  Task<Status> Complete();

  Device& target_;
  const Rest rest_;
  Device* source_ = nullptr;
  bool frozen_ = false;
  LateWrites late_;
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
  // Writes that wait here.
  uint32_t preserving_ = 0;
  TaskGroup copies_;
  WaitQueue progress_;
  Status failure_;
};

}  // namespace evfs
