#include "evfs/fs/data/write_back.h"

#include <algorithm>

#include "evfs/bdev/device.h"
#include "evfs/shm/descriptor.h"

namespace evfs::fs {
namespace {

// With the waits of a sleeping poller and of the commit, this stays within the promised 5 seconds.
constexpr int64_t kMaxDirtyNs = 2 * kSecondNs;
constexpr int64_t kRetryNs = kSecondNs;
// Of one write that is not aligned, and fills a gap too.
constexpr uint32_t kMaxWritePages = shm::kMaxWriteBytes / kPageBytes + 2;

// Fewer large requests, so that a read or an fsync does not queue behind many megabytes.
size_t MaxInFlight(size_t run_pages) { return run_pages > kMaxIoBuffers / 4 ? 8 : 32; }

}  // namespace

Task<Status> WriteBack::WriteRun(File& file, BlobAddress address, std::span<const uint32_t> pages,
                                 bool durably) {
  const std::vector<FrameId> frames = parts_.dirty.BeginWrite(file, pages);
  std::vector<iovec> buffers;
  buffers.reserve(frames.size());
  for (const FrameId frame : frames) buffers.push_back({parts_.cache.bytes(frame), kPageBytes});
  Task<Status> write = durably ? store_.WriteDurably(address.blob, address.offset_bytes, buffers)
                               : merger_.Write(address.blob, address.offset_bytes, buffers);
  const Status status = co_await write;

  if (status.ok()) {
    if (!durably) parts_.placement.NoteWritten(file, pages.front(), pages.back() + 1);
    parts_.counters.pages_written_back += pages.size();
  }
  parts_.dirty.EndWrite(file, frames, status.ok());
  co_return status;
}

// Takes the pages that it submits off the front of `pages`.
Task<Status> WriteBack::WritePages(File& file, std::span<const uint32_t>& pages, bool durably) {
  CO_TRY(co_await parts_.placement.AssignPlaces(file, pages));
  TaskGroup runs;
  while (!pages.empty() && !file.doomed) {
    const BlobAddress start = parts_.placement.Locate(file, pages[0]);
    size_t count = 1;
    while (count < std::min(pages.size(), kMaxIoBuffers) && pages[count] == pages[0] + count &&
           parts_.placement.Locate(file, pages[count]).Continues(start, count)) {
      ++count;
    }
    co_await runs.WaitForFewerThan(MaxInFlight(count));
    runs.Spawn(WriteRun(file, start, pages.first(count), durably));
    pages = pages.subspan(count);
  }
  co_return co_await runs.Join();
}

Task<Status> WriteBack::BackgroundPass(FileUse file) {
  ++passes_;
  Mutex::Guard held = co_await file->flush.Lock();
  file->write_back.queued_ = false;
  const Status status = co_await Run(*file);
  held.Unlock();
  --passes_;
  co_return status;
}

bool WriteBack::IsUrgent() {
  return uint64_t{parts_.cache.dirty()} * 100 >
             uint64_t{parts_.cache.capacity()} * dirty_percent_ ||
         !parts_.cache.HasRoomToDirty(std::max(parts_.cache.capacity() / 8, kMaxWritePages)) ||
         parts_.dirty.crowds_journal();
}

void WriteBack::Queue(File& file) {
  if (std::exchange(file.write_back.queued_, true)) return;
  file.write_back.since_ns_ = parts_.now_ns;
  queue_.push_back(file.number);
}

void WriteBack::Pump() {
  // A pass can end, and queue its file again, before Spawn() returns.
  for (size_t left = queue_.size(); left != 0 && passes_ < kMaxFilesAtOnce; --left) {
    if (retry_ns_ && parts_.now_ns < *retry_ns_) return;
    File* file = parts_.files.Find(queue_.front());
    const bool wanted = file != nullptr && file->write_back.queued_ && !file->doomed;
    if (wanted && parts_.now_ns - file->write_back.since_ns_ < kMaxDirtyNs && !IsUrgent()) return;
    queue_.pop_front();
    if (wanted) parts_.background.Spawn(BackgroundPass(FileUse(*file)));
  }
}

void WriteBack::Start(File& file) {
  if (file.dirty.empty() || file.flush.locked()) return;
  parts_.background.Spawn(BackgroundPass(FileUse(file)));
}

Task<Status> WriteBack::Run(File& file, Purpose purpose) {
  const std::vector<uint32_t> pages = parts_.dirty.TakeAll(file);
  const uint64_t size_bytes = file.inode.size_bytes;

  std::span<const uint32_t> left = pages;
  const bool durably = purpose == Purpose::kDurableOverwrite && ThisPoller() == kFirstPoller;
  const Status status = co_await WritePages(file, left, durably);
  if (status.ok() && left.empty()) {
    if (!pages.empty()) retry_ns_.reset();
    // Else the times go with the pass for which the file is queued.
    if (purpose == Purpose::kAll || size_bytes != file.logged.size_bytes() ||
        !file.write_back.queued_) {
      parts_.journal.LogSize(file, size_bytes);
    }
    co_return status;
  }
  parts_.dirty.GiveBack(file, left);
  if (status.ok()) co_return status;
  ++parts_.counters.failed_write_backs;
  parts_.errors.Latch(file, status);
  retry_ns_ = parts_.now_ns + kRetryNs;
  Queue(file);
  parts_.cache.room().WakeAll();
  co_return status;
}

Task<Status> WriteBack::WaitForRoom() {
  ++parts_.counters.cache_full_waits;
  const uint32_t dirty = parts_.cache.dirty();
  const uint32_t held = parts_.cache.held();
  Pump();
  if (parts_.cache.held() < held) co_return Status();
  const bool stuck = parts_.cache.dirty() == dirty && dirty == held;
  if (retry_ns_ && stuck) co_return Status(EIO);
  co_await parts_.cache.room().Wait();
  co_return Status();
}

}  // namespace evfs::fs
