#include "evfs/fs/data/extents.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "evfs/base/zeroes.h"
#include "evfs/fs/data/sync.h"

namespace evfs::fs {
namespace {

using State = PageCache::State;

bool HoldsData(Shard& shard, const File& file, uint32_t page) {
  const FrameId frame = shard.cache.Find(file.number, page);
  return (frame != 0 && shard.cache.state(frame) != State::kClean) ||
         shard.layouts[file.number].IsValid(page);
}

// Gives `flush`, once nothing of the file is on its way to or from the device.
Task<Mutex::Guard> Quiesce(File& file) {
  Mutex::Guard held = co_await file.flush.Lock();
  co_await file.gate.Await(TransferGate::kNoTransfers);
  co_return held;
}

Task<Status> Extend(Shard& shard, File& file, uint64_t size_bytes, int64_t time_ns) {
  Write nothing{size_bytes, {}, time_ns};
  co_return co_await shard.writes.WriteInTurn(file, nothing);
}

Task<Status> Shrink(Shard& shard, File& file, uint64_t size_bytes, int64_t time_ns) {
  const Mutex::Guard held = co_await Quiesce(file);
  if (file.mapping) CO_TRY(file.mapping->Resize(size_bytes));
  {
    const shm::Version::Change change(file.inode.content_version);
    file.inode.size_bytes = size_bytes;
    file.inode.cuts += 1;
  }
  shard.writes.NoteModified(file, 0, time_ns);
  if (const FrameId last = shard.cache.Find(file.number, size_bytes / kPageBytes); last != 0) {
    shard.cache.ZeroFrom(last, size_bytes % kPageBytes);
  }
  shard.journal.LogSize(file, std::min(size_bytes, file.logged.size_bytes()));
  co_await shard.placement.CutMost(file, DivideUp(size_bytes, kPageBytes), UINT32_MAX);
  shard.placement.CutPages(file, DivideUp(size_bytes, kPageBytes), UINT32_MAX);
  // The last page must not lose its end on the device while the old size could come back.
  if (file.inode.backed_pages != 0) shard.journal.SetBarrier(file);
  co_return co_await shard.journal.AwaitAppended();
}

// `range` lies within one page.
Task<Status> ZeroPart(Shard& shard, File& file, Range range) {
  range.end = std::min<uint64_t>(range.end, file.inode.size_bytes);
  if (range.begin >= range.end || !HoldsData(shard, file, range.begin / kPageBytes)) {
    co_return Status();
  }
  Write zeroes{range.begin, Zeroes(range.size()), kKeepTimes};
  co_return co_await shard.writes.WriteInTurn(file, zeroes);
}

Task<Status> Punch(Shard& shard, File& file, Range range) {
  co_await file.gate.Await(TransferGate::kNoDirectWrites);
  const Range whole{RoundUp(range.begin, kPageBytes), RoundDown(range.end, kPageBytes)};
  const Range before{range.begin, std::min(whole.begin, range.end)};
  const Range after{std::max(whole.end, before.end), range.end};
  CO_TRY(co_await ZeroPart(shard, file, before));
  CO_TRY(co_await ZeroPart(shard, file, after));
  const Mutex::Guard held = co_await Quiesce(file);
  co_await shard.placement.CutMost(file, whole.begin / kPageBytes, whole.end / kPageBytes);
  if (file.mapping) CO_TRY(file.mapping->Punch(range));
  shard.placement.CutPages(file, whole.begin / kPageBytes, whole.end / kPageBytes);
  co_return co_await shard.journal.AwaitAppended();
}

// Backing that no write has made must be logged by itself.
Task<Status> ReservePages(Shard& shard, File& file, uint32_t first, uint32_t end) {
  CO_TRY(co_await shard.placement.Back(file, first, end, Space::Claim::kNew));
  while (first < end) {
    const uint32_t stop = std::min(end, EndOfCluster(first / kClusterPages));
    shard.journal.Append(PackedRecord::Of(file.number, 0, first, stop - first));
    first = stop;
  }
  co_return Status();
}

// Packed pages need more room for their records than slots do. So a range that is large, or that
// only just fits, goes in steps that each get slots.
Task<Status> Reserve(Shard& shard, File& file, Range range) {
  constexpr uint64_t kMaxStepPages = 512 * kClusterPages;
  uint32_t first = range.begin / kPageBytes;
  const uint32_t end = DivideUp(range.end, kPageBytes);
  if (end - first <= kMaxStepPages) {
    const Status reserved = co_await ReservePages(shard, file, first, end);
    if (reserved.code() != ENOSPC) co_return reserved;
  }
  const shm::VolumeUsage usage = co_await shard.quota.MeasureUsage();
  if (shard.layouts[file.number].CountHoles(first, end) > usage.free_pages)
    co_return Status(ENOSPC);
  while (first < end) {
    const uint64_t step = std::clamp<uint64_t>((end - first) / 2, 1, kMaxStepPages);
    const uint32_t stop = std::min<uint64_t>(end, RoundUp(first + step, kClusterPages));
    CO_TRY(co_await ReservePages(shard, file, first, stop));
    const Mutex::Guard held = co_await file.flush.Lock();
    CO_TRY(
        co_await shard.placement.GiveSlotsAhead(file, std::exchange(first, stop) / kClusterPages));
    co_await LaterTurn();
  }
  co_return Status();
}

uint64_t NextDataPage(Shard& shard, const File& file, uint32_t page) {
  if (HoldsData(shard, file, page)) return page;
  uint32_t next = shard.layouts[file.number].NextValid(page).value_or(UINT32_MAX);
  for (const FrameId frame : shard.cache.FramesOf(file.number, page, next)) {
    if (shard.cache.state(frame) == State::kClean) continue;
    next = std::min(next, shard.cache.page_number(frame));
  }
  return next;
}

}  // namespace

Task<Status> Truncate(Shard& shard, File& file, uint64_t size_bytes, int64_t time_ns) {
  if (size_bytes > shm::kMaxFileBytes) co_return Status(EFBIG);
  CO_TRY(co_await shard.journal.AdmitChange());
  const Placement::PendingCut pending(shard.placement, file);
  const Mutex::Guard turn = co_await file.chain.Turn();
  co_await file.gate.Await(TransferGate::kNoDirectWrites);
  if (size_bytes > file.inode.size_bytes)
    co_return co_await Extend(shard, file, size_bytes, time_ns);
  co_return co_await Shrink(shard, file, size_bytes, time_ns);
}

Task<Status> Allocate(Shard& shard, File& file, uint32_t mode, Range range, int64_t time_ns) {
  const bool keep_size = (mode & FALLOC_FL_KEEP_SIZE) != 0;
  const uint32_t action = mode & ~FALLOC_FL_KEEP_SIZE;
  const bool punch = action == FALLOC_FL_PUNCH_HOLE && keep_size;
  if (action != 0 && action != FALLOC_FL_ZERO_RANGE && !punch) co_return Status(EOPNOTSUPP);
  if (range.begin >= range.end) co_return Status(EINVAL);
  if (range.end > shm::kMaxFileBytes) co_return Status(EFBIG);
  CO_TRY(co_await shard.journal.AdmitChange());

  std::optional<Placement::PendingCut> pending;
  if (action != 0) pending.emplace(shard.placement, file);
  const Mutex::Guard turn = co_await file.chain.Turn();
  // A range to be zeroed is reserved first too, so that ENOSPC leaves its data.
  if (!punch) CO_TRY(co_await Reserve(shard, file, range));
  if (action != 0) CO_TRY(co_await Punch(shard, file, range));
  if (action == FALLOC_FL_ZERO_RANGE) CO_TRY(co_await Reserve(shard, file, range));
  co_await file.gate.Await(TransferGate::kNoDirectWrites);
  if (!keep_size && range.end > file.inode.size_bytes) {
    co_return co_await Extend(shard, file, range.end, time_ns);
  }
  shard.writes.NoteModified(file, 0, time_ns);
  co_return Status();
}

Task<Result<uint64_t>> Seek(Shard& shard, File& file, uint64_t offset_bytes, int whence) {
  if (whence != SEEK_DATA && whence != SEEK_HOLE) co_return Status(EINVAL);
  co_await file.chain.Drain();
  if (file.mapping) CO_TRY(co_await shard.stores.Scan(file));
  const uint64_t size_bytes = file.inode.size_bytes;
  if (offset_bytes >= size_bytes) co_return Status(ENXIO);
  uint64_t page = offset_bytes / kPageBytes;
  if (whence == SEEK_DATA) {
    page = NextDataPage(shard, file, page);
    if (page * kPageBytes >= size_bytes) co_return Status(ENXIO);
  } else {
    while (page * kPageBytes < size_bytes && HoldsData(shard, file, page)) ++page;
  }
  co_return std::clamp(page * kPageBytes, offset_bytes, size_bytes);
}

}  // namespace evfs::fs
