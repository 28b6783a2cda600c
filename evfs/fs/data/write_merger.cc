#include "evfs/fs/data/write_merger.h"

#include <vector>

#include "evfs/bdev/device.h"

namespace evfs::fs {
namespace {

// Lets all tasks that can run do so first.
struct NextTurn : std::suspend_always {
  void await_suspend(std::coroutine_handle<> self) const { Schedule(self); }
};

}  // namespace

struct WriteMerger::Batch {
  Batch(BlobId id, uint64_t start_bytes) : blob(id), offset_bytes(start_bytes) {}

  BlobId blob;
  uint64_t offset_bytes;
  std::vector<iovec> pages;
  Status status;
  WaitQueue done;
};

Task<Status> WriteMerger::Write(BlobId blob, uint64_t offset_bytes, std::span<const iovec> pages) {
  const bool joins = open_ && open_->blob == blob &&
                     open_->offset_bytes + open_->pages.size() * kPageBytes == offset_bytes &&
                     open_->pages.size() + pages.size() <= kMaxIoBuffers;
  if (!joins) open_ = std::make_shared<Batch>(blob, offset_bytes);
  const std::shared_ptr<Batch> batch = open_;
  batch->pages.insert(batch->pages.end(), pages.begin(), pages.end());
  if (joins) {
    co_await batch->done.Wait();
    co_return batch->status;
  }
  co_await NextTurn();
  if (open_ == batch) open_.reset();
  batch->status = co_await store_.Write(blob, offset_bytes, batch->pages);
  batch->done.WakeAll();
  co_return batch->status;
}

}  // namespace evfs::fs
