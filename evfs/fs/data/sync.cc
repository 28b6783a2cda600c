#include "evfs/fs/data/sync.h"

#include <fcntl.h>

namespace evfs::fs {
namespace {

// A run of pages that only replaces what is in its place needs no record. It too takes one write
// and one flush, and is not written a second time.
bool OnlyOverwritesOneRun(Shard& shard, const File& file) {
  const std::optional<Range> run = shard.dirty.OnlyRun(file);
  if (!run || file.has_unlogged_size() || !shard.journal.IsPastBarrier(file)) {
    return false;
  }
  for (uint64_t page = run->begin; page < run->end; ++page) {
    if (!shard.layouts[file.number].IsValid(page)) return false;
  }
  return true;
}

Task<Status> WriteFileBack(Shard& shard, FileUse file) {
  co_await file->chain.Drain();
  const Status scanned = co_await shard.stores.Scan(*file);
  const Mutex::Guard held = co_await file->flush.Lock();
  CO_TRY(co_await shard.write_back.Run(*file));
  co_return scanned;
}

}  // namespace

Task<Status> Persist(Shard& shard, File& file, SyncScope scope, Range stores) {
  co_await file.chain.Drain();
  if (file.mapping) CO_TRY(co_await shard.stores.Scan(file, stores));
  const Mutex::Guard held = co_await file.flush.Lock();
  if (const bool overwrites = OnlyOverwritesOneRun(shard, file);
      overwrites || !shard.dirty.FitsInJournal(file)) {
    using enum WriteBack::Purpose;
    co_return co_await shard.write_back.Run(file, scope == SyncScope::kDataAndTimes ? kAll
                                                  : overwrites ? kDurableOverwrite
                                                               : kData);
  }
  shard.dirty.PutInJournal(file);
  if (scope == SyncScope::kDataAndTimes || file.has_unlogged_size()) {
    shard.journal.LogSize(file, file.inode.size_bytes);
  }
  co_return Status();
}

Task<Status> PersistIfActive(Shard& shard, shm::NodeId node) {
  co_await shard.CatchUp();
  File* active = shard.files.Find(node);
  if (active == nullptr) co_return Status();
  const FileUse file(*active);
  co_return co_await Persist(shard, *file, SyncScope::kDataAndTimes);
}

Task<Status> AwaitChanges(Shard& shard, shm::NodeId node) {
  co_await shard.CatchUp();
  File* active = shard.files.Find(node);
  if (active == nullptr) co_return Status();
  const FileUse file(*active);
  co_await file->chain.Drain();
  co_return co_await shard.stores.Scan(*file);
}

Task<Status> SyncFile(Shard& shard, File& file, SyncScope scope, Range stores) {
  shard.journal.NoteSynced(file);
  Status status = co_await Persist(shard, file, scope, stores);
  if (status.ok()) status = co_await shard.journal.Commit();
  Status latched = WriteErrors::Take(file);
  co_return status.ok() ? latched : status;
}

Task<Status> SyncRange(Shard& shard, File& file, uint32_t flags) {
  constexpr uint32_t kWaits = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER;
  if ((flags & ~(kWaits | SYNC_FILE_RANGE_WRITE)) != 0) co_return Status(EINVAL);
  const bool write = (flags & SYNC_FILE_RANGE_WRITE) != 0;
  co_await file.chain.Drain();
  if ((flags & kWaits) != 0) {
    const Mutex::Guard held = co_await file.flush.Lock();
    if (write && (flags & SYNC_FILE_RANGE_WAIT_AFTER) != 0)
      CO_TRY(co_await shard.write_back.Run(file));
    CO_TRY(file.error.status());
  }
  if (write) shard.write_back.Start(file);
  co_return Status();
}

Task<Status> WriteAllBack(Shard& shard) {
  co_await shard.CatchUp();
  std::vector<FileUse> files = shard.files.Select([](const File& file) {
    return file.write_back.queued() || file.mapping || file.flush.locked() || !file.chain.idle();
  });
  TaskGroup group;
  for (FileUse& file : files) {
    co_await group.WaitForFewerThan(kMaxFilesAtOnce);
    group.Spawn(WriteFileBack(shard, std::move(file)));
  }
  co_return co_await group.Join();
}

}  // namespace evfs::fs
