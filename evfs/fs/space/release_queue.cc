#include "evfs/fs/space/release_queue.h"

#include "evfs/base/slice.h"

namespace evfs::fs {

void ReleaseQueue::Add(std::vector<uint32_t> blocks, std::optional<Layout::Blob> blob) {
  if (blocks.empty() && !blob) return;
  space_.leaving().pages += blocks.size();
  if (blob) space_.leaving().clusters += blob->clusters;
  queue_.push_back({journal_.appended(), std::move(blocks), blob});
}

Task<Status> ReleaseQueue::DeleteBlob(Layout::Blob blob) {
  CO_TRY(co_await store_.Delete(blob.id));
  space_.leaving().clusters -= blob.clusters;
  co_return Status();
}

Task<Status> ReleaseQueue::ReleaseDurable() {
  constexpr size_t kMaxConcurrentDeletes = 16;
  const Mutex::Guard held = co_await releasing_.Lock();
  TaskGroup deletes;
  Slice slice;
  while (!queue_.empty() && queue_.front().mark <= journal_.durable()) {
    const Release release = std::move(queue_.front());
    queue_.pop_front();
    for (const uint32_t block : release.blocks) packs_.Free(block);
    space_.leaving().pages -= release.blocks.size();
    co_await slice.Spend(1 + release.blocks.size() / 8);
    if (!release.blob) continue;
    co_await deletes.WaitForFewerThan(kMaxConcurrentDeletes);
    deletes.Spawn(DeleteBlob(*release.blob));
  }
  co_return co_await deletes.Join();
}

}  // namespace evfs::fs
