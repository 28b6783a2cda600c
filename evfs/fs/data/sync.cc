#include "evfs/fs/data/sync.h"

#include <fcntl.h>

namespace evfs::fs {
namespace {

// A run of pages that only replaces what is in its place needs no record. It too takes one write
// and one flush, and is not written a second time.
bool OnlyOverwritesOneRun(Volume& volume, const File& file) {
  const std::optional<Range> run = volume.dirty.OnlyRun(file);
  if (!run || file.inode.size_bytes != file.logged_size_bytes ||
      file.barrier > volume.journal.durable()) {
    return false;
  }
  for (uint64_t page = run->begin; page < run->end; ++page) {
    if (!volume.layouts[file.number].IsValid(page)) return false;
  }
  return true;
}

Task<Status> WriteFileBack(Volume& volume, FileUse file) {
  co_await file->chain.Drain();
  const Status scanned = co_await volume.mappings.Scan(*file);
  const Mutex::Guard held = co_await file->flush.Lock();
  CO_TRY(co_await volume.write_back.Run(*file));
  co_return scanned;
}

}  // namespace

Task<Status> Persist(Volume& volume, File& file, SyncScope scope) {
  co_await file.chain.Drain();
  if (file.mapping) CO_TRY(co_await volume.mappings.Scan(file));
  const Mutex::Guard held = co_await file.flush.Lock();
  if (!volume.dirty.FitsInJournal(file) || OnlyOverwritesOneRun(volume, file))
    co_return co_await volume.write_back.Run(file);
  volume.dirty.PutInJournal(file);
  if (scope == SyncScope::kDataAndTimes || file.inode.size_bytes != file.logged_size_bytes) {
    volume.metadata.LogSize(file, file.inode.size_bytes);
  }
  co_return Status();
}

Task<Status> SyncFile(Volume& volume, File& file, SyncScope scope) {
  volume.tree.SetMayBeSynced(file.number, true);
  Status status = co_await Persist(volume, file, scope);
  if (status.ok()) status = co_await volume.journal.Commit();
  Status latched = WriteErrors::Take(file);
  co_return status.ok() ? latched : status;
}

Task<Status> SyncRange(Volume& volume, File& file, uint32_t flags) {
  constexpr uint32_t kWaits = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER;
  if ((flags & ~(kWaits | SYNC_FILE_RANGE_WRITE)) != 0) co_return Status(EINVAL);
  const bool write = (flags & SYNC_FILE_RANGE_WRITE) != 0;
  co_await file.chain.Drain();
  if ((flags & kWaits) != 0) {
    const Mutex::Guard held = co_await file.flush.Lock();
    if (write && (flags & SYNC_FILE_RANGE_WAIT_AFTER) != 0)
      CO_TRY(co_await volume.write_back.Run(file));
    CO_TRY(file.error.status());
  }
  if (write) volume.write_back.Start(file);
  co_return Status();
}

Task<Status> WriteAllBack(Volume& volume) {
  std::vector<FileUse> files = volume.files.Select([](const File& file) {
    return file.write_back.queued() || file.mapping || file.flush.locked() || !file.chain.idle();
  });
  TaskGroup group;
  for (FileUse& file : files) {
    co_await group.WaitForFewerThan(kMaxFilesAtOnce);
    group.Spawn(WriteFileBack(volume, std::move(file)));
  }
  co_return co_await group.Join();
}

Task<Status> FlushVolume(Volume& volume) {
  volume.reclaimer.ReapOrphans();
  const Status written = co_await WriteAllBack(volume);
  const Status committed = co_await volume.journal.Commit();
  co_return written.ok() ? committed : written;
}

Task<Status> SyncVolume(Volume& volume) {
  const Status status = co_await FlushVolume(volume);
  const Status latched = volume.errors.TakeForVolume();
  co_return status.ok() ? latched : status;
}

}  // namespace evfs::fs
