#include "evfs/fs/read.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "evfs/bdev/device.h"
#include "evfs/fs/placement.h"
#include "evfs/fs/write_back.h"

namespace evfs::fs {
namespace {

using State = PageCache::State;

uint32_t MaxReadAheadPages(const Volume& volume) {
  constexpr uint32_t kMaxPages = 4096;
  return std::min(volume.cache.capacity() / 16, kMaxPages);
}

Task<Status> Fill(Volume& volume, FileUse file, Place place, std::vector<FrameId> frames) {
  PageCache& cache = volume.cache;
  std::vector<iovec> buffers;
  buffers.reserve(frames.size());
  for (const FrameId frame : frames) buffers.push_back({cache.bytes(frame), kPageBytes});
  ++file->transfers;
  const Status status = co_await volume.store.Read(place.blob, place.offset_bytes, buffers);
  --file->transfers;

  const uint64_t size_bytes = file->inode.size_bytes;
  for (const FrameId frame : frames) {
    // The device keeps what was cut off the last page.
    if (cache.page_number(frame) == size_bytes / kPageBytes) {
      const size_t kept = size_bytes % kPageBytes;
      std::memset(cache.bytes(frame) + kept, 0, kPageBytes - kept);
    }
    status.ok() ? cache.EndFill(frame) : cache.Drop(frame);
  }
  volume.counters.pages_filled += frames.size();
  file->progress.WakeAll();
  cache.room().WakeAll();
  if (status.ok()) co_return status;
  Log("cannot read inode {}: {}", file->number, status.message());
  co_return Status(EIO);
}

// Advances `range.begin` over what is in the cache. Returns whether anything is left.
bool CopyResident(Volume& volume, const File& file, Range& range, const PageSink& sink) {
  const uint64_t end = std::min<uint64_t>(range.end, file.inode.size_bytes);
  while (range.begin < end) {
    const FrameId frame = volume.cache.Find(file.number, range.begin / kPageBytes);
    if (frame == 0 || volume.cache.state(frame) == State::kFilling) return true;
    const size_t within = range.begin % kPageBytes;
    const size_t bytes = std::min(end - range.begin, kPageBytes - within);
    volume.cache.Touch(frame);
    sink(range.begin, {volume.cache.bytes(frame) + within, bytes});
    range.begin += bytes;
  }
  return false;
}

}  // namespace

uint32_t StartFills(Volume& volume, File& file, uint64_t first, uint64_t end, TaskGroup& group) {
  if (!file.may_fill()) return 0;
  PageCache& cache = volume.cache;
  const Layout& layout = volume.layouts[file.number];
  end = std::min({end, DivideUp(file.inode.size_bytes, kPageBytes), first + cache.RoomToFill()});

  uint32_t started = 0;
  Place start;
  std::vector<FrameId> run;
  const auto submit = [&] {
    if (!run.empty()) group.Spawn(Fill(volume, FileUse(file), start, std::exchange(run, {})));
  };
  for (uint64_t page = first; page < end; ++page) {
    if (cache.Find(file.number, page) != 0) continue;
    const FrameId frame = cache.BeginFill(file.number, page);
    if (!layout.IsValid(page)) {
      std::memset(cache.bytes(frame), 0, kPageBytes);
      cache.EndFill(frame);
      continue;
    }
    const Place place = Locate(volume, file, page);
    if (run.size() == kMaxIoBuffers || !place.Continues(start, run.size())) submit();
    if (run.empty()) start = place;
    run.push_back(frame);
    ++started;
  }
  submit();
  return started;
}

Task<Status> FetchPage(Volume& volume, File& file, uint32_t page) {
  if (!file.may_fill() || volume.cache.Find(file.number, page) != 0) {
    co_await file.progress.Wait();
    co_return Status();
  }
  if (volume.cache.RoomToFill() == 0) co_return co_await WaitForRoom(volume);
  TaskGroup fill;
  StartFills(volume, file, page, uint64_t{page} + 1, fill);
  co_return co_await fill.Join();
}

Task<> Settle(File& file) {
  if (!file.chain.idle()) const Mutex::Guard turn = co_await file.chain.Turn();
}

Task<Result<uint64_t>> ReadPages(Volume& volume, File& file, Range range, const PageSink& sink) {
  co_await Settle(file);
  while (CopyResident(volume, file, range, sink)) {
    if (!file.may_fill()) {
      // Holding the chain keeps further direct writes from starting meanwhile.
      const Mutex::Guard turn = co_await file.chain.Turn();
      while (!file.may_fill()) co_await file.progress.Wait();
    }
    const uint64_t first = range.begin / kPageBytes;
    const uint64_t end = std::min(DivideUp(range.end, kPageBytes), first + kMaxIoBuffers + 1);
    const bool filling = volume.cache.Find(file.number, first) != 0;
    if (!filling && volume.cache.RoomToFill() == 0) {
      CO_TRY(co_await WaitForRoom(volume));
      continue;
    }

    TaskGroup fills;
    StartFills(volume, file, first, end, fills);
    // Holes are there already, and reading ahead might evict them.
    const bool more = CopyResident(volume, file, range, sink);
    const uint64_t ahead = file.read_ahead.OnMiss(first, end, MaxReadAheadPages(volume));
    volume.counters.pages_read_ahead += StartFills(volume, file, end, ahead, volume.background);

    CO_TRY(co_await fills.Join());
    while (more) {
      const FrameId frame = volume.cache.Find(file.number, range.begin / kPageBytes);
      if (frame == 0 || volume.cache.state(frame) != State::kFilling) break;
      co_await file.progress.Wait();
    }
  }
  co_return range.begin;
}

Task<Result<uint64_t>> Read(Volume& volume, File& file, uint64_t offset_bytes,
                            std::span<std::byte> buffer) {
  if (offset_bytes >= shm::kMaxFileBytes) co_return 0;
  const PageSink copy = [&buffer, offset_bytes](uint64_t at, std::span<const std::byte> bytes) {
    std::memcpy(buffer.data() + (at - offset_bytes), bytes.data(), bytes.size());
  };
  const Range range{offset_bytes, offset_bytes + buffer.size()};
  CO_TRY_ASSIGN(const uint64_t end, co_await ReadPages(volume, file, range, copy));
  if (file.mapping) {
    for (const Range& part : file.mapping->writable().Within({offset_bytes, end})) {
      CO_TRY(
          file.mapping->Load(part.begin, buffer.subspan(part.begin - offset_bytes, part.size())));
    }
  }
  co_return end - offset_bytes;
}

Status Advise(Volume& volume, File& file, Range range, int advice) {
  range = {std::min(range.begin, shm::kMaxFileBytes), std::min(range.end, shm::kMaxFileBytes)};
  switch (advice) {
    case POSIX_FADV_NORMAL:
    case POSIX_FADV_SEQUENTIAL:
    case POSIX_FADV_RANDOM:
      file.read_ahead.set_random(advice == POSIX_FADV_RANDOM);
      return {};
    case POSIX_FADV_WILLNEED: {
      const uint64_t first = range.begin / kPageBytes;
      const uint64_t end =
          std::min(DivideUp(range.end, kPageBytes), first + MaxReadAheadPages(volume));
      StartFills(volume, file, first, end, volume.background);
      return {};
    }
    case POSIX_FADV_DONTNEED: {
      const uint32_t first = DivideUp(range.begin, kPageBytes);
      const uint32_t end = range.end >= file.inode.size_bytes ? UINT32_MAX : range.end / kPageBytes;
      for (const FrameId frame : volume.cache.FramesOf(file.number, first, end)) {
        if (volume.cache.state(frame) == State::kClean) volume.cache.Drop(frame);
      }
      StartWriteBack(volume, file);
      return {};
    }
    case POSIX_FADV_NOREUSE:
      return {};
    default:
      return Status(EINVAL);
  }
}

}  // namespace evfs::fs
