#include "evfs/fs/data/file_upkeep.h"

#include "evfs/base/slice.h"

namespace evfs::fs {
namespace {

constexpr int64_t kScanIntervalNs = 2 * kSecondNs;
constexpr uint32_t kGrowthFrames = 2 * kMiB / kPageBytes;
constexpr uint32_t kIdleTicks = 2;
// A file that grows in bursts keeps its slack between them.
constexpr uint32_t kIdleTicksToTrim = 10;

}  // namespace

// One move at a time, so that programs hardly notice.
Task<Status> FileUpkeep::Tidy(std::vector<uint32_t> to_trim) {
  constexpr uint32_t kMovesPerStep = 8;
  tidying_ = true;
  Status status;
  Slice slice;
  std::set<ClusterId>& scattered = parts_.placement.scattered();
  while (!ending() && status.ok() && !(to_trim.empty() && scattered.empty())) {
    if (to_trim.empty()) {
      status = co_await parts_.mover.Gather(scattered.extract(scattered.begin()).value());
    } else if (parts_.layouts[to_trim.back()].has_slack()) {
      const FileUse file(parts_.files.OpenLive(to_trim.back()));
      uint32_t moves = kMovesPerStep;
      status = co_await parts_.mover.Trim(*file, moves);
      if (moves != 0) to_trim.pop_back();
    } else {
      to_trim.pop_back();
    }
    co_await slice.Spend(kClusterPages);
  }
  tidying_ = false;
  co_return status;
}

Task<Status> FileUpkeep::RetireIdleFiles() {
  retiring_ = true;
  std::vector<uint32_t> to_trim;
  Slice slice;
  const std::vector<File*>& active = parts_.files.active();
  for (size_t index = active.size(); index-- != 0;) {
    co_await slice.Spend();
    if (index >= active.size()) continue;
    File& file = *active[index];
    if (file.in_use() || file.write_back.queued() || file.doomed || file.mapping) continue;
    const uint32_t idle_ticks = file.CountIdleTick();
    if (idle_ticks < kIdleTicks) continue;
    if (parts_.layouts[file.number].has_slack()) {
      if (idle_ticks % kIdleTicksToTrim == 0) to_trim.push_back(file.number);
    } else if (file.error.status().ok() && parts_.journal.IsPastBarrier(file)) {
      parts_.layouts.edit(file.number)->Compact();
      parts_.files.Erase(file);
    }
  }
  if (!tidying_) parts_.background.Spawn(Tidy(std::move(to_trim)));
  retiring_ = false;
  co_return Status();
}

void FileUpkeep::Tick(int64_t now_ns) {
  if (timer_.stopped()) return;
  clock_ns_ = now_ns;
  if (timer_.TakeDue(now_ns)) {
    const bool scan = now_ns >= next_scan_ns_;
    if (scan) next_scan_ns_ = now_ns + kScanIntervalNs;
    parts_.mappings.Review(scan, parts_.background);
    parts_.pager.Review();
    if (!retiring_) parts_.background.Spawn(RetireIdleFiles());
    parts_.quota.Tick();
    parts_.journal.Tick();
  }
  // The pages of files that have been removed need not be written, and cost less than new memory.
  const bool full = !parts_.cache.room().empty();
  const bool grown = parts_.cache.used() >= most_used_ + kGrowthFrames;
  if (grown) most_used_ = parts_.cache.used();
  if ((!std::exchange(was_full_, full) && full) || grown) {
    parts_.reclaimer.TellLater([](Reclaimer& reclaimer) { reclaimer.ReapOrphans(); });
  }
  parts_.reaper.Tick();
  parts_.pager.Tick();
  parts_.trade.Tick();
  parts_.write_back.Pump();
}

}  // namespace evfs::fs
