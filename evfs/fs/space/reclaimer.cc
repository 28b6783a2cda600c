#include "evfs/fs/space/reclaimer.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

namespace evfs::fs {
namespace {

// Bounds the memory that records take while the device is slow.
constexpr size_t kMaxPendingBytes = 4 * kMiB;

}  // namespace

// Returns whether the orphan is dealt with.
bool Reclaimer::Reap(uint32_t number) {
  File* file = parts_.files.Find(number);
  if (file != nullptr && file->users != 0) {
    if (!std::exchange(file->doomed, true)) parts_.cache.room().WakeAll();
    return false;
  }
  const bool regular = parts_.tree.IsRegular(number);
  linkable_.erase(number);
  parts_.metadata.Change(FreeRecord{number});
  if (file != nullptr) parts_.files.Erase(*file);
  if (regular) parts_.placement.FreeAll(number);
  return true;
}

// The same, after the I/O of doomed files has ended.
Task<> Reclaimer::ReapOrphansFully() {
  ReapOrphans();
  if (orphans_.empty()) co_return;
  for (const FileUse& file : parts_.files.Select([](const File& any) { return any.doomed; })) {
    const Mutex::Guard held = co_await file->flush.Lock();
    co_await file->gate.Await(TransferGate::kNoTransfers);
  }
  ReapOrphans();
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
  std::erase_if(orphans_, [&](NodeId node) {
    if (!parts_.tree.Exists(node) || parts_.tree.inode(node.inode).links != 0) return true;
    return !held.contains(std::bit_cast<uint64_t>(node)) && Reap(node.inode);
  });
  held_orphans_ = orphans_.size();
}

Task<Status> Reclaimer::Reclaim() {
  const Mutex::Guard reclaiming = co_await reclaiming_.Lock();
  if (parts_.space.allowance_pages() != 0) co_await parts_.clients->RevokeAllowances();
  co_await ReapOrphansFully();
  if (!parts_.releases.empty()) CO_TRY(co_await parts_.journal.Commit());
  CO_TRY(co_await parts_.releases.ReleaseDurable());
  const auto has_slack = [this](const File& file) {
    return parts_.layouts[file.number].has_slack();
  };
  for (const FileUse& file : parts_.files.Select(has_slack)) {
    const Mutex::Guard held = co_await file->flush.Lock();
    CO_TRY(co_await parts_.placement.Trim(*file));
  }
  co_return co_await parts_.packs.DeleteEmpty();
}

Task<Status> Reclaimer::Back(File& file, uint32_t first, uint32_t end) {
  if (parts_.placement.TryBack(file, first, end, Space::Claim::kNew)) co_return Status();
  CO_TRY(co_await Reclaim());
  co_return Status(parts_.placement.TryBack(file, first, end, Space::Claim::kNew) ? 0 : ENOSPC);
}

Task<Status> Reclaimer::AdmitChange(Growth growth, size_t text_bytes) {
  if (parts_.journal.pending_bytes() > kMaxPendingBytes) CO_TRY(co_await parts_.journal.Commit());
  if (!HasRoomFor(growth, text_bytes)) {
    CO_TRY(co_await Reclaim());
    if (!HasRoomFor(growth, text_bytes)) co_return Status(ENOSPC);
  }
  co_return parts_.journal.failure();
}

Task<shm::VolumeUsage> Reclaimer::MeasureUsage() {
  co_await ReapOrphansFully();
  const uint64_t inodes = parts_.tree.view().geometry().max_inodes - 1;
  co_return shm::VolumeUsage{parts_.space.total_pages(), parts_.space.free_pages(), inodes,
                             inodes - parts_.tree.count()};
}

}  // namespace evfs::fs
