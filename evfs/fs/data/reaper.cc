#include "evfs/fs/data/reaper.h"

namespace evfs::fs {

Task<Status> Reaper::Shorten(FileUse file) {
  ++shortening_;
  const Mutex::Guard held = co_await file->flush.Lock();
  co_await file->gate.Await(TransferGate::kNoTransfers);
  co_await parts_.placement.CutMost(*file, 0, UINT32_MAX);
  --shortening_;
  co_return Status();
}

bool Reaper::TryFree(shm::NodeId node) {
  // It may have been named twice.
  if (!parts_.files.IsLive(node)) return true;
  if (parts_.layouts[node.inode].cluster_count() > Placement::kClustersPerCut) {
    File& large = parts_.files.OpenLive(node.inode);
    if (!large.in_use()) parts_.background.Spawn(Shorten(FileUse(large)));
  }
  if (File* file = parts_.files.Find(node.inode)) {
    if (file->in_use()) {
      if (!std::exchange(file->doomed.doomed_, true)) parts_.cache.room().WakeAll();
      return false;
    }
    if (file->mapping) file->mapping->Discard();
    parts_.files.Erase(*file);
  }
  parts_.view.inode(node.inode).flags = shm::kInodeGone;
  parts_.view.inode(node.inode).cuts += 1;
  parts_.dirty.DiscardAll(node.inode);
  const std::optional<Layout::Blob> blob = parts_.layouts[node.inode].blob();
  std::vector<uint32_t> blocks;
  parts_.layouts.edit(node.inode)->Clear(blocks);
  parts_.reclaimer.TellLater([node, blocks = std::move(blocks), blob](Reclaimer& first) mutable {
    first.FinishFree(node.inode, std::move(blocks), blob);
  });
  return true;
}

void Reaper::FreeDoomed() {
  if (std::erase_if(doomed_, [this](shm::NodeId node) { return TryFree(node); }) != 0) {
    parts_.quota.Report();
  }
}

void Reaper::Free(std::span<const shm::NodeId> orphans) {
  doomed_.insert(doomed_.end(), orphans.begin(), orphans.end());
  FreeDoomed();
}

Task<> Reaper::Finish() {
  do {
    const std::vector<shm::NodeId> doomed = doomed_;
    for (const shm::NodeId node : doomed) {
      File* const busy = parts_.files.Find(node);
      if (busy == nullptr) continue;
      const FileUse file(*busy);
      const Mutex::Guard held = co_await file->flush.Lock();
      co_await file->gate.Await(TransferGate::kNoTransfers);
    }
    FreeDoomed();
  } while (shortening_ != 0);
}

}  // namespace evfs::fs
