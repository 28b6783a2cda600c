#include "evfs/fs/write_back.h"

#include <algorithm>

#include "evfs/bdev/device.h"
#include "evfs/fs/persist.h"
#include "evfs/fs/placement.h"

namespace evfs::fs {
namespace {

using State = PageCache::State;

// With the waits of a sleeping poller and of the commit, this stays within the promised 5 seconds.
constexpr int64_t kMaxDirtyNs = 2 * kSecondNs;
constexpr int64_t kRetryNs = kSecondNs;

// Fewer large requests, so that a read or an fsync does not queue behind many megabytes.
size_t MaxInFlight(size_t run_pages) { return run_pages > kMaxIoBuffers / 4 ? 8 : 32; }

Task<Status> WriteRun(Volume& volume, File& file, Place place, std::span<const uint32_t> pages) {
  PageCache& cache = volume.cache;
  std::vector<FrameId> frames;
  std::vector<iovec> buffers;
  for (const uint32_t page : pages) {
    const FrameId frame = frames.emplace_back(cache.Find(file.number, page));
    EVFS_CHECK(cache.state(frame) == State::kDirty);
    cache.SetState(frame, State::kWriting);
    cache.page(frame).unlogged_end = 0;
    buffers.push_back({cache.bytes(frame), kPageBytes});
  }
  // They may have been written to since the pass began.
  std::erase_if(file.unlogged_pages,
                [pages](uint32_t page) { return page >= pages.front() && page <= pages.back(); });
  const Status status = co_await volume.merger.Write(place.blob, place.offset_bytes, buffers);

  if (status.ok()) {
    NoteWritten(volume, file, pages.front(), pages.back() + 1);
    volume.counters.pages_written_back += pages.size();
  }
  for (const FrameId frame : frames) {
    if (cache.state(frame) == State::kSuperseded) {
      cache.Drop(frame);
    } else if (status.ok()) {
      cache.SetState(frame, State::kClean);
    } else {
      cache.SetState(frame, State::kDirty);
      file.dirty_pages.push_back(cache.page_number(frame));
    }
  }
  cache.room().WakeAll();
  co_return status;
}

// Takes the pages that it submits off the front of `pages`.
Task<Status> WritePages(Volume& volume, File& file, std::span<const uint32_t>& pages) {
  CO_TRY(co_await AssignPlaces(volume, file, pages));
  TaskGroup runs;
  while (!pages.empty() && !file.doomed) {
    const Place start = Locate(volume, file, pages[0]);
    size_t count = 1;
    while (count < std::min(pages.size(), kMaxIoBuffers) && pages[count] == pages[0] + count &&
           Locate(volume, file, pages[count]).Continues(start, count)) {
      ++count;
    }
    co_await runs.WaitForFewerThan(MaxInFlight(count));
    runs.Spawn(WriteRun(volume, file, start, pages.first(count)));
    pages = pages.subspan(count);
  }
  co_return co_await runs.Join();
}

Task<Status> BackgroundPass(Volume& volume, FileUse file) {
  ++volume.write_back.passes;
  Mutex::Guard held = co_await file->flush.Lock();
  file->queued = false;
  const Status status = co_await WriteBack(volume, *file);
  held.Unlock();
  --volume.write_back.passes;
  co_return status;
}

bool IsUrgent(Volume& volume) {
  PageCache& cache = volume.cache;
  return uint64_t{cache.dirty()} * 100 >
             uint64_t{cache.capacity()} * volume.options.dirty_percent ||
         !cache.HasRoomToDirty(cache.capacity() / 8) ||
         volume.journalled_pages.size() > volume.journal.max_journalled_pages() / 2;
}

}  // namespace

void QueueForWriteBack(Volume& volume, File& file) {
  if (std::exchange(file.queued, true)) return;
  file.dirty_since_ns = volume.now_ns;
  volume.write_back.queue.push_back(file.number);
}

void PumpWriteBack(Volume& volume) {
  Volume::WriteBackState& state = volume.write_back;
  // A pass can end, and queue its file again, before Spawn() returns.
  for (size_t left = state.queue.size(); left != 0 && state.passes < kMaxFilesAtOnce; --left) {
    if (state.retry_ns && volume.now_ns < *state.retry_ns) return;
    File* file = volume.files.Find(state.queue.front());
    const bool wanted = file != nullptr && file->queued && !file->doomed;
    if (wanted && volume.now_ns - file->dirty_since_ns < kMaxDirtyNs && !IsUrgent(volume)) return;
    state.queue.pop_front();
    if (wanted) volume.background.Spawn(BackgroundPass(volume, FileUse(*file)));
  }
}

void StartWriteBack(Volume& volume, File& file) {
  if (file.dirty_pages.empty() || file.flush.locked()) return;
  volume.background.Spawn(BackgroundPass(volume, FileUse(file)));
}

Task<Status> WriteBack(Volume& volume, File& file) {
  std::vector<uint32_t> pages = std::exchange(file.dirty_pages, {});
  std::ranges::sort(pages);
  file.unlogged_pages.clear();
  file.unlogged_overflow = false;
  const uint64_t size_bytes = file.inode.size_bytes;

  std::span<const uint32_t> left = pages;
  const Status status = co_await WritePages(volume, file, left);
  if (status.ok() && left.empty()) {
    if (!pages.empty()) volume.write_back.retry_ns.reset();
    LogSize(volume, file, size_bytes);
    co_return status;
  }
  file.dirty_pages.insert(file.dirty_pages.end(), left.begin(), left.end());
  file.unlogged_overflow = true;
  if (status.ok()) co_return status;
  volume.Latch(file, status);
  volume.write_back.retry_ns = volume.now_ns + kRetryNs;
  QueueForWriteBack(volume, file);
  volume.cache.room().WakeAll();
  co_return status;
}

Task<Status> WaitForRoom(Volume& volume) {
  ++volume.counters.cache_full_waits;
  const uint32_t dirty = volume.cache.dirty();
  const uint32_t held = volume.cache.held();
  PumpWriteBack(volume);
  if (volume.cache.held() < held) co_return Status();
  const bool stuck = volume.cache.dirty() == dirty && dirty == held;
  if (volume.write_back.retry_ns && stuck) co_return Status(EIO);
  co_await volume.cache.room().Wait();
  co_return Status();
}

}  // namespace evfs::fs
