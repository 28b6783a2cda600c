#include "evfs/fs/reclaim.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "evfs/fs/placement.h"

namespace evfs::fs {
namespace {

// Bounds the memory that records take while the device is slow.
constexpr size_t kMaxPendingBytes = 4 * kMiB;
constexpr size_t kMaxConcurrentDeletes = 16;

void FreeData(Volume& volume, uint32_t number) {
  for (const FrameId frame : volume.cache.FramesOf(number, 0, UINT32_MAX)) {
    if (volume.cache.page(frame).journalled) {
      volume.journalled_pages.erase({number, volume.cache.page_number(frame)});
    }
    volume.cache.Drop(frame);
  }
  volume.cache.room().WakeAll();
  if (File* file = volume.files.Find(number)) volume.files.Erase(*file);

  const Layouts::Edit layout = volume.layouts.edit(number);
  Volume::Release release{volume.journal.appended(), {}, layout->blob()};
  layout->Clear(release.blocks);
  if (release.blocks.empty() && !release.blob) return;
  volume.space.leaving().head_pages += release.blocks.size();
  if (release.blob) volume.space.leaving().clusters += release.blob->clusters;
  volume.releases.push_back(std::move(release));
}

// Returns whether the orphan is dealt with.
bool Reap(Volume& volume, uint32_t number) {
  File* file = volume.files.Find(number);
  if (file != nullptr && file->users != 0) {
    if (!std::exchange(file->doomed, true)) volume.cache.room().WakeAll();
    return false;
  }
  const bool regular = volume.tree.IsRegular(number);
  volume.linkable.erase(number);
  volume.Change(FreeRecord{number});
  if (regular) FreeData(volume, number);
  return true;
}

// The same, after the I/O of doomed files has ended.
Task<> ReapOrphansFully(Volume& volume) {
  ReapOrphans(volume);
  if (volume.orphans.empty()) co_return;
  for (const FileUse& file : volume.files.Select([](const File& any) { return any.doomed; })) {
    const Mutex::Guard held = co_await file->flush.Lock();
    while (file->transfers != 0) co_await file->progress.Wait();
  }
  ReapOrphans(volume);
}

Task<Status> DeleteBlob(Volume& volume, Layout::Blob blob) {
  CO_TRY(co_await volume.store.Delete(blob.id));
  volume.space.leaving().clusters -= blob.clusters;
  co_return Status();
}

bool HasRoomFor(Volume& volume, Growth growth, size_t text_bytes) {
  if (growth == Growth::kNone) return true;
  if (growth == Growth::kNameAndInode &&
      volume.tree.count() + 1 >= volume.view.geometry().max_inodes) {
    return false;
  }
  return volume.tree.names().HasRoom(text_bytes, false) &&
         volume.space.Fits(
             {}, growth == Growth::kSlight ? Space::Claim::kPromised : Space::Claim::kNew);
}

}  // namespace

void ReapOrphans(Volume& volume) {
  if (volume.orphans.empty()) return;
  // Pairs with Reference::Hold(): an opener is seen here, or else finds that the name is gone.
  shm::StoreLoadFence();
  std::unordered_set<uint64_t> held;
  volume.clients->ForEachHeld([&](NodeId node, bool /*mapped*/) {
    if (volume.tree.Exists(node) && volume.tree.inode(node.inode).links == 0) {
      held.insert(std::bit_cast<uint64_t>(node));
    }
  });
  std::erase_if(volume.orphans, [&](NodeId node) {
    if (!volume.tree.Exists(node) || volume.tree.inode(node.inode).links != 0) return true;
    return !held.contains(std::bit_cast<uint64_t>(node)) && Reap(volume, node.inode);
  });
  volume.held_orphans = volume.orphans.size();
}

Task<Status> ReleaseSpace(Volume& volume) {
  const Mutex::Guard held = co_await volume.releasing.Lock();
  TaskGroup deletes;
  while (!volume.releases.empty() && volume.releases.front().mark <= volume.journal.durable()) {
    const Volume::Release release = std::move(volume.releases.front());
    volume.releases.pop_front();
    for (const uint32_t block : release.blocks) volume.packs.Free(block);
    volume.space.leaving().head_pages -= release.blocks.size();
    if (!release.blob) continue;
    co_await deletes.WaitForFewerThan(kMaxConcurrentDeletes);
    deletes.Spawn(DeleteBlob(volume, *release.blob));
  }
  CO_TRY(co_await deletes.Join());
  if (volume.journal.checkpoint_oversized()) CO_TRY(co_await volume.journal.Checkpoint(true));
  co_return Status();
}

Task<Status> Reclaim(Volume& volume) {
  const Mutex::Guard reclaiming = co_await volume.reclaiming.Lock();
  if (volume.space.promised_pages() != 0) co_await volume.clients->RevokeAllowances();
  co_await ReapOrphansFully(volume);
  if (!volume.releases.empty()) CO_TRY(co_await volume.journal.Commit());
  CO_TRY(co_await ReleaseSpace(volume));
  const auto has_slack = [&volume](const File& file) {
    return volume.layouts[file.number].has_slack();
  };
  for (const FileUse& file : volume.files.Select(has_slack)) {
    const Mutex::Guard held = co_await file->flush.Lock();
    CO_TRY(co_await Trim(volume, *file));
  }
  co_return co_await volume.packs.DeleteEmpty();
}

Task<Status> Back(Volume& volume, File& file, uint32_t first, uint32_t end) {
  if (TryBack(volume, file, first, end, Space::Claim::kNew)) co_return Status();
  CO_TRY(co_await Reclaim(volume));
  co_return Status(TryBack(volume, file, first, end, Space::Claim::kNew) ? 0 : ENOSPC);
}

Task<Status> AdmitChange(Volume& volume, Growth growth, size_t text_bytes) {
  if (volume.journal.pending_bytes() > kMaxPendingBytes) CO_TRY(co_await volume.journal.Commit());
  if (!HasRoomFor(volume, growth, text_bytes)) {
    CO_TRY(co_await Reclaim(volume));
    if (!HasRoomFor(volume, growth, text_bytes)) co_return Status(ENOSPC);
  }
  co_return volume.journal.failure();
}

Task<shm::VolumeUsage> MeasureUsage(Volume& volume) {
  co_await ReapOrphansFully(volume);
  const uint64_t inodes = volume.view.geometry().max_inodes - 1;
  co_return shm::VolumeUsage{volume.space.total_pages(), volume.space.free_pages(), inodes,
                             inodes - volume.tree.count()};
}

}  // namespace evfs::fs
