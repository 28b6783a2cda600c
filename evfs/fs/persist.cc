#include "evfs/fs/persist.h"

#include <fcntl.h>

#include "evfs/fs/map.h"
#include "evfs/fs/read.h"
#include "evfs/fs/reclaim.h"
#include "evfs/fs/write_back.h"

namespace evfs::fs {
namespace {

// Past this, writing the bytes twice costs more than the flush that it saves.
constexpr size_t kMaxLoggedBytes = 64 * kKiB;

bool FitsInJournal(Volume& volume, const File& file) {
  if (file.unlogged_overflow) return false;
  size_t bytes = 0;
  size_t pages = volume.journalled_pages.size();
  for (const uint32_t page : file.unlogged_pages) {
    const PageCache::Page& state = volume.cache.page(volume.cache.Find(file.number, page));
    bytes += state.unlogged_end - state.unlogged_begin;
    pages += !state.journalled;
  }
  return bytes <= kMaxLoggedBytes && pages <= volume.journal.max_journalled_pages();
}

// A run of pages that only replaces what is in its place needs no record. It too takes one write
// and one flush, and is not written a second time.
bool OnlyOverwritesOneRun(Volume& volume, const File& file) {
  const std::vector<uint32_t>& pages = file.dirty_pages;
  if (pages.empty() || pages.size() > kMaxUnloggedPages ||
      file.inode.size_bytes != file.logged_size_bytes || file.barrier > volume.journal.durable()) {
    return false;
  }
  for (uint32_t index = 0; index < pages.size(); ++index) {
    const uint32_t page = pages[index];
    if (page != pages[0] + index || !volume.layouts[file.number].IsValid(page) ||
        volume.cache.page(volume.cache.Find(file.number, page)).journalled) {
      return false;
    }
  }
  return true;
}

void LogPages(Volume& volume, File& file) {
  for (const uint32_t page : file.unlogged_pages) {
    const FrameId frame = volume.cache.Find(file.number, page);
    PageCache::Page& state = volume.cache.page(frame);
    EVFS_CHECK(state.state == PageCache::State::kDirty && state.unlogged_end != 0);
    const std::string_view whole(reinterpret_cast<const char*>(volume.cache.bytes(frame)),
                                 std::exchange(state.unlogged_end, 0));
    volume.journal.Append(DataRecord{file.number, page, state.unlogged_begin},
                          whole.substr(state.unlogged_begin));
    if (!state.journalled) volume.journalled_pages.emplace(file.number, page);
    state.journalled = true;
  }
  file.unlogged_pages.clear();
}

Task<Status> WriteFileBack(Volume& volume, FileUse file) {
  co_await Settle(*file);
  const Status harvested = co_await Harvest(volume, *file);
  const Mutex::Guard held = co_await file->flush.Lock();
  CO_TRY(co_await WriteBack(volume, *file));
  co_return harvested;
}

}  // namespace

void LogSize(Volume& volume, File& file, uint64_t size_bytes) {
  if (size_bytes == file.logged_size_bytes && !file.times_unlogged) return;
  if (size_bytes > file.logged_size_bytes) volume.journal.NoteDataExposed();
  file.logged_size_bytes = size_bytes;
  file.times_unlogged = false;
  volume.journal.Append(volume.LoggedInode(file.number));
}

Task<Status> Persist(Volume& volume, File& file, SyncScope scope) {
  co_await Settle(file);
  if (file.mapping) CO_TRY(co_await Harvest(volume, file));
  const Mutex::Guard held = co_await file.flush.Lock();
  if (!FitsInJournal(volume, file) || OnlyOverwritesOneRun(volume, file))
    co_return co_await WriteBack(volume, file);
  LogPages(volume, file);
  if (scope == SyncScope::kDataAndTimes || file.inode.size_bytes != file.logged_size_bytes) {
    LogSize(volume, file, file.inode.size_bytes);
  }
  co_return Status();
}

Task<Status> SyncFile(Volume& volume, File& file, SyncScope scope) {
  volume.tree.SetMayBeSynced(file.number, true);
  Status status = co_await Persist(volume, file, scope);
  if (status.ok()) status = co_await volume.journal.Commit();
  Status latched = std::exchange(file.error, Status());
  co_return status.ok() ? latched : status;
}

Task<Status> SyncRange(Volume& volume, File& file, uint32_t flags) {
  constexpr uint32_t kWaits = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER;
  if ((flags & ~(kWaits | SYNC_FILE_RANGE_WRITE)) != 0) co_return Status(EINVAL);
  const bool write = (flags & SYNC_FILE_RANGE_WRITE) != 0;
  co_await Settle(file);
  if ((flags & kWaits) != 0) {
    const Mutex::Guard held = co_await file.flush.Lock();
    if (write && (flags & SYNC_FILE_RANGE_WAIT_AFTER) != 0)
      CO_TRY(co_await WriteBack(volume, file));
    CO_TRY(file.error);
  }
  if (write) StartWriteBack(volume, file);
  co_return Status();
}

Task<Status> WriteAllBack(Volume& volume) {
  std::vector<FileUse> files = volume.files.Select([](const File& file) {
    return file.queued || file.mapping || file.flush.locked() || !file.chain.idle();
  });
  TaskGroup group;
  for (FileUse& file : files) {
    co_await group.WaitForFewerThan(kMaxFilesAtOnce);
    group.Spawn(WriteFileBack(volume, std::move(file)));
  }
  co_return co_await group.Join();
}

Task<Status> FlushVolume(Volume& volume) {
  ReapOrphans(volume);
  const Status written = co_await WriteAllBack(volume);
  const Status committed = co_await volume.journal.Commit();
  co_return written.ok() ? committed : written;
}

Task<Status> SyncVolume(Volume& volume) {
  const Status status = co_await FlushVolume(volume);
  const Status latched = std::exchange(volume.error, Status());
  co_return status.ok() ? latched : status;
}

}  // namespace evfs::fs
