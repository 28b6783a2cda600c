#include "evfs/fs/upkeep.h"

#include "evfs/fs/map.h"
#include "evfs/fs/placement.h"
#include "evfs/fs/reclaim.h"
#include "evfs/fs/write_back.h"

namespace evfs::fs {
namespace {

// Half a frame, so that what gathers during a commit still fits in one.
constexpr size_t kCommitBytes = kMaxFrameBytes / 2;
constexpr size_t kReapBatch = 256;
constexpr int64_t kHarvestIntervalNs = 2 * kSecondNs;
constexpr uint32_t kIdleTicks = 2;
// A file that grows in bursts keeps its slack between them.
constexpr uint32_t kIdleTicksToTrim = 10;

Task<Status> CommitAndRelease(Volume& volume) {
  CO_TRY(co_await volume.journal.Commit());
  if (volume.releasing.locked()) co_return Status();
  co_return co_await ReleaseSpace(volume);
}

Task<Status> TrimIdle(Volume& volume, FileUse file) {
  const Mutex::Guard held = co_await file->flush.Lock();
  co_return co_await Trim(volume, *file);
}

void RetireIdleFiles(Volume& volume) {
  for (size_t index = volume.files.active().size(); index-- != 0;) {
    File& file = *volume.files.active()[index];
    if (file.users != 0 || file.queued || file.doomed || file.mapping) continue;
    if (++file.idle_ticks < kIdleTicks) continue;
    if (volume.layouts[file.number].has_slack()) {
      if (file.idle_ticks % kIdleTicksToTrim == 0) {
        volume.background.Spawn(TrimIdle(volume, FileUse(file)));
      }
    } else if (file.error.ok() && file.barrier <= volume.journal.durable()) {
      volume.layouts.edit(file.number)->Compact();
      volume.files.Erase(file);
    }
  }
}

}  // namespace

void Tick(Volume& volume, int64_t now_ns) {
  if (volume.unmounted) return;
  volume.now_ns = now_ns;
  const bool due = now_ns >= volume.next_upkeep_ns;
  if (due) {
    volume.next_upkeep_ns = now_ns + kUpkeepIntervalNs;
    const bool harvest = now_ns >= volume.next_harvest_ns;
    if (harvest) volume.next_harvest_ns = now_ns + kHarvestIntervalNs;
    ReviewMappings(volume, harvest, volume.background);
    RetireIdleFiles(volume);
  }
  // A doomed file's dirty pages are never written, so only this frees their frames.
  const bool cache_full = !volume.cache.room().empty();
  if (due || cache_full || volume.orphans.size() > 2 * volume.held_orphans + kReapBatch) {
    ReapOrphans(volume);
  }
  PumpWriteBack(volume);
  const Journal& journal = volume.journal;
  if (journal.failure().ok() &&
      (due || (journal.pending_bytes() > kCommitBytes && !journal.committing()))) {
    volume.background.Spawn(CommitAndRelease(volume));
  }
}

}  // namespace evfs::fs
