#include "evfs/fs/space/reclaimer.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

namespace evfs::fs {

void Reclaimer::FinishFree(uint32_t number, std::vector<uint32_t> blocks,
                           std::optional<Layout::Blob> blob) {
  parts_.metadata.Free(number);
  parts_.releases.Add(std::move(blocks), blob);
}

Task<Status> Reclaimer::ReapOrphansFully() {
  ReapOrphans();
  return AskEach(parts_.shards, [](ShardService& shard) { return shard.FinishFreeing(); });
}

bool Reclaimer::HasRoomFor(Growth growth, size_t text_bytes) {
  if (growth == Growth::kNone) return true;
  if (growth == Growth::kNameAndInode &&
      parts_.tree.count() + 1 >= parts_.tree.view().geometry().max_inodes) {
    return false;
  }
  return parts_.tree.names().HasRoom(text_bytes, false) &&
         parts_.space.Fits(
             {}, growth == Growth::kSlight ? Space::Claim::kAllowance : Space::Claim::kNew);
}

void Reclaimer::ReapOrphans() {
  if (orphans_.empty()) return;
  // Pairs with Reference::Hold(): an opener is seen here, or else finds that the name is gone.
  shm::StoreLoadFence();
  std::unordered_set<uint64_t> held;
  parts_.clients->ForEachHeld([&](NodeId node, bool /*mapped*/) {
    if (parts_.tree.Exists(node) && parts_.tree.inode(node.inode).links == 0) {
      held.insert(std::bit_cast<uint64_t>(node));
    }
  });
  std::vector<std::vector<NodeId>> files(parts_.shards.size());
  std::erase_if(orphans_, [&](NodeId node) {
    if (!parts_.tree.Exists(node) || parts_.tree.inode(node.inode).links != 0) return true;
    if (held.contains(std::bit_cast<uint64_t>(node))) return false;
    linkable_.erase(node.inode);
    parts_.watches.NoteGone(node.inode);
    if (parts_.tree.IsRegular(node.inode)) {
      files[parts_.tree.view().sharding().OwnerOf(node.inode)].push_back(node);
    } else {
      parts_.metadata.Free(node.inode);
    }
    return true;
  });
  held_orphans_ = orphans_.size();

  for (size_t index = 0; index < files.size(); ++index) {
    if (files[index].empty()) continue;
    ShardService* shard = parts_.shards[index];
    Tell(shard->poller(), [shard, orphans = std::move(files[index])] { shard->Free(orphans); });
  }
}

Task<Status> Reclaimer::TakeBackUnused() {
  co_await parts_.clients->NoticeDeaths();
  const PredictionGate::Closure closure(parts_.gate);
  co_await parts_.clients->AwaitRound();
  parts_.clients->RevokeSpares();
  CO_TRY(co_await AskEach(parts_.shards, [](ShardService& shard) { return shard.ReturnQuota(); }));
  CO_TRY(co_await ReapOrphansFully());
  // This waits for the moves into blobs, which release blocks.
  CO_TRY(co_await AskEach(parts_.shards, [](ShardService& shard) { return shard.TrimBlobs(0); }));
  if (!parts_.releases.empty()) CO_TRY(co_await parts_.journal.Commit());
  CO_TRY(co_await parts_.releases.ReleaseDurable());
  co_return co_await parts_.packs.DeleteEmpty();
}

Task<Status> Reclaimer::Reclaim(const std::function<bool()>& enough) {
  const Mutex::Guard no_growth = co_await parts_.allocator.StopGrowth();
  CO_TRY(co_await TakeBackUnused());
  for (bool freed = true; freed && !enough();) {
    CO_TRY(co_await parts_.journal.ShedOldRecords());
    if (enough()) break;
    CO_TRY_ASSIGN(freed, co_await parts_.compactor.TrimStep());
    if (freed) continue;
    CO_TRY_ASSIGN(freed, co_await parts_.compactor.PackStep());
  }
  co_return Status();
}

// A bulk writer waits for blobs to be trimmed while there is still room, so that small ones do not.
Task<Status> Reclaimer::Take(uint64_t pages, Space::Claim claim) {
  const auto fits = [&] { return parts_.space.Fits({.pages = pages}, claim); };
  if (claim == Space::Claim::kBulk) {
    for (bool freed = pages <= parts_.space.free_pages(); freed && !fits();) {
      CO_TRY_ASSIGN(freed, co_await parts_.compactor.TrimStep());
    }
    claim = Space::Claim::kNew;
  }
  if (!fits()) {
    const std::function<bool()> enough = [&] {
      return fits() || pages > parts_.space.free_pages();
    };
    CO_TRY(co_await Reclaim(enough));
  }
  if (!parts_.space.TryTake(pages, claim)) co_return Status(ENOSPC);
  parts_.gate.Review();
  co_return Status();
}

Task<Status> Reclaimer::AdmitChange(Growth growth, size_t text_bytes) {
  if (parts_.journal.crowded()) CO_TRY(co_await parts_.journal.Commit());
  if (!HasRoomFor(growth, text_bytes)) {
    // Compaction does not help against the other limits.
    const std::function<bool()> enough = [this] {
      return parts_.space.Fits({}, Space::Claim::kNew);
    };
    CO_TRY(co_await Reclaim(enough));
    if (!HasRoomFor(growth, text_bytes)) co_return Status(ENOSPC);
  }
  co_return parts_.journal.failure();
}

Task<shm::VolumeUsage> Reclaimer::MeasureUsage() {
  std::ignore = co_await ReapOrphansFully();
  const uint64_t inodes = parts_.tree.view().geometry().max_inodes - 1;
  co_return shm::VolumeUsage{parts_.space.total_pages(), parts_.space.free_pages(), inodes,
                             inodes - file_count()};
}

}  // namespace evfs::fs
