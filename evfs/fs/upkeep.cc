#include "evfs/fs/upkeep.h"

namespace evfs::fs {
namespace {

// Half a segment, so that what gathers during a commit still fits in one.
constexpr size_t kCommitBytes = kMaxSegmentBytes / 2;
constexpr int64_t kScanIntervalNs = 2 * kSecondNs;
constexpr uint32_t kIdleTicks = 2;
// A file that grows in bursts keeps its slack between them.
constexpr uint32_t kIdleTicksToTrim = 10;

}  // namespace

Task<Status> Upkeep::CommitAndRelease() {
  CO_TRY(co_await parts_.journal.Commit());
  if (parts_.releases.running()) co_return Status();
  co_return co_await parts_.releases.ReleaseDurable();
}

Task<Status> Upkeep::TrimIdle(FileUse file) {
  const Mutex::Guard held = co_await file->flush.Lock();
  co_return co_await parts_.placement.Trim(*file);
}

void Upkeep::RetireIdleFiles() {
  for (size_t index = parts_.files.active().size(); index-- != 0;) {
    File& file = *parts_.files.active()[index];
    if (file.users != 0 || file.write_back.queued() || file.doomed || file.mapping) continue;
    if (++file.idle_ticks < kIdleTicks) continue;
    if (parts_.layouts[file.number].has_slack()) {
      if (file.idle_ticks % kIdleTicksToTrim == 0) {
        parts_.background.Spawn(TrimIdle(FileUse(file)));
      }
    } else if (file.error.status().ok() && file.barrier <= parts_.journal.durable()) {
      parts_.layouts.edit(file.number)->Compact();
      parts_.files.Erase(file);
    }
  }
}

void Upkeep::Tick(int64_t now_ns) {
  if (stopped_) return;
  clock_ns_ = now_ns;
  const bool due = now_ns >= next_round_ns_;
  if (due) {
    next_round_ns_ = now_ns + kUpkeepIntervalNs;
    const bool scan = now_ns >= next_scan_ns_;
    if (scan) next_scan_ns_ = now_ns + kScanIntervalNs;
    parts_.mappings.Review(scan, parts_.background);
    RetireIdleFiles();
  }
  // A doomed file's dirty pages are never written, so only this frees their frames.
  const bool cache_full = !parts_.cache.room().empty();
  if (due || cache_full || parts_.reclaimer.has_many_new_orphans()) {
    parts_.reclaimer.ReapOrphans();
  }
  parts_.write_back.Pump();
  const Journal& journal = parts_.journal;
  if (journal.failure().ok() &&
      (due || (journal.pending_bytes() > kCommitBytes && !journal.committing()))) {
    parts_.background.Spawn(CommitAndRelease());
  }
}

}  // namespace evfs::fs
