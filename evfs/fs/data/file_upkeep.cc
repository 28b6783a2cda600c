#include "evfs/fs/data/file_upkeep.h"

namespace evfs::fs {
namespace {

constexpr int64_t kScanIntervalNs = 2 * kSecondNs;
constexpr uint32_t kIdleTicks = 2;
// A file that grows in bursts keeps its slack between them.
constexpr uint32_t kIdleTicksToTrim = 10;

}  // namespace

Task<Status> FileUpkeep::TrimIdle(FileUse file) {
  const Mutex::Guard held = co_await file->flush.Lock();
  co_return co_await parts_.placement.Trim(*file);
}

void FileUpkeep::RetireIdleFiles() {
  for (size_t index = parts_.files.active().size(); index-- != 0;) {
    File& file = *parts_.files.active()[index];
    if (file.in_use() || file.write_back.queued() || file.doomed || file.mapping) continue;
    const uint32_t idle_ticks = file.CountIdleTick();
    if (idle_ticks < kIdleTicks) continue;
    if (parts_.layouts[file.number].has_slack()) {
      if (idle_ticks % kIdleTicksToTrim == 0) parts_.background.Spawn(TrimIdle(FileUse(file)));
    } else if (file.error.status().ok() && parts_.journal.IsPastBarrier(file)) {
      parts_.layouts.edit(file.number)->Compact();
      parts_.files.Erase(file);
    }
  }
}

void FileUpkeep::Tick(int64_t now_ns) {
  if (timer_.stopped()) return;
  clock_ns_ = now_ns;
  if (timer_.TakeDue(now_ns)) {
    const bool scan = now_ns >= next_scan_ns_;
    if (scan) next_scan_ns_ = now_ns + kScanIntervalNs;
    parts_.mappings.Review(scan, parts_.background);
    parts_.pager.Review();
    RetireIdleFiles();
    parts_.quota.Tick();
    parts_.journal.Tick();
  }
  // The dirty pages of files that have been removed need not be written.
  const bool full = !parts_.cache.room().empty();
  if (!std::exchange(was_full_, full) && full) {
    parts_.reclaimer.TellLater([](Reclaimer& reclaimer) { reclaimer.ReapOrphans(); });
  }
  parts_.reaper.Tick();
  parts_.pager.Tick();
  parts_.trade.Tick();
  parts_.write_back.Pump();
}

}  // namespace evfs::fs
