#include "evfs/fs/data/cached_reads.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "evfs/bdev/device.h"

namespace evfs::fs {
namespace {

using State = PageCache::State;

}  // namespace

uint32_t CachedReads::MaxReadAheadPages() {
  // Programs read such a device in place.
  if (parts_.view.header().device.access == shm::DeviceAccess::kMapped) return 0;
  // A sync may have to wait for all of these.
  constexpr uint32_t kMaxPages = 512;
  return std::min(parts_.cache.capacity() / 16, kMaxPages);
}

Task<Status> CachedReads::Fill(FileUse file, BlobAddress address, std::vector<FrameId> frames) {
  std::vector<iovec> buffers;
  buffers.reserve(frames.size());
  for (const FrameId frame : frames) buffers.push_back({parts_.cache.bytes(frame), kPageBytes});
  const TransferGate::Pass pass = file->gate.Enter(TransferGate::kRead);
  const Status status = co_await parts_.store.Read(address.blob, address.offset_bytes, buffers);

  const uint64_t size_bytes = file->inode.size_bytes;
  for (const FrameId frame : frames) {
    // The device keeps what was cut off the last page.
    if (parts_.cache.page_number(frame) == size_bytes / kPageBytes) {
      const size_t kept = size_bytes % kPageBytes;
      std::memset(parts_.cache.bytes(frame) + kept, 0, kPageBytes - kept);
    }
    status.ok() ? parts_.cache.EndFill(frame) : parts_.cache.Drop(frame);
  }
  parts_.counters.pages_filled += frames.size();
  parts_.cache.room().WakeAll();
  if (status.ok()) co_return status;
  Log("cannot read inode {}: {}", file->number, status.message());
  co_return Status(EIO);
}

// Advances `range.begin` over what is in the cache. Returns whether anything is left.
bool CachedReads::CopyResident(const File& file, Range& range, const PageSink& sink) {
  const uint64_t end = std::min<uint64_t>(range.end, file.inode.size_bytes);
  while (range.begin < end) {
    const FrameId frame = parts_.cache.Find(file.number, range.begin / kPageBytes);
    if (frame == 0 || parts_.cache.state(frame) == State::kFilling) return true;
    const size_t within = range.begin % kPageBytes;
    const size_t bytes = std::min(end - range.begin, kPageBytes - within);
    parts_.cache.NoteRead(frame, range.begin);
    sink(range.begin, {parts_.cache.bytes(frame) + within, bytes});
    range.begin += bytes;
  }
  return false;
}

uint32_t CachedReads::StartFills(File& file, uint64_t first, uint64_t end, TaskGroup& group,
                                 bool on_trial) {
  if (!file.gate.may_fill()) return 0;
  const Layout& layout = parts_.layouts[file.number];
  end = std::min(
      {end, DivideUp(file.inode.size_bytes, kPageBytes), first + parts_.cache.RoomToFill()});

  uint32_t started = 0;
  BlobAddress start;
  std::vector<FrameId> run;
  const auto submit = [&] {
    if (!run.empty()) group.Spawn(Fill(FileUse(file), start, std::exchange(run, {})));
  };
  for (uint64_t page = first; page < end; ++page) {
    if (parts_.cache.Find(file.number, page) != 0) continue;
    const FrameId frame = parts_.cache.BeginFill(file.number, page);
    if (on_trial) parts_.cache.PutOnTrial(frame);
    if (!layout.IsValid(page)) {
      std::memset(parts_.cache.bytes(frame), 0, kPageBytes);
      parts_.cache.EndFill(frame);
      continue;
    }
    const BlobAddress address = parts_.placement.Locate(file, page);
    if (run.size() == kMaxIoBuffers || !address.Continues(start, run.size())) submit();
    if (run.empty()) start = address;
    run.push_back(frame);
    ++started;
  }
  submit();
  return started;
}

// Where random reads keep coming, one large request is cheaper than all their misses. That is a
// guess, so it evicts nothing, and leaves out a file whose reads would go on missing anyway.
void CachedReads::FillAround(File& file, uint64_t page) {
  constexpr uint32_t kAroundPages = 32;
  constexpr uint32_t kSignPages = 4;
  const uint32_t most_frames = parts_.cache.capacity() / 4 * 3;
  if (MaxReadAheadPages() < kAroundPages || parts_.cache.used() > most_frames ||
      file.inode.size_bytes / kPageBytes > most_frames || file.read_ahead.IsSequential(page) ||
      parts_.cache.Find(file.number, page) != 0) {
    return;
  }
  const uint64_t first = RoundDown(page, kAroundPages);
  uint32_t present = 0;
  for (uint64_t other = first; other < first + kAroundPages; ++other) {
    present += parts_.cache.Find(file.number, other) != 0;
  }
  if (present < kSignPages) return;
  parts_.counters.pages_read_ahead +=
      StartFills(file, first, first + kAroundPages, parts_.background, /*on_trial=*/true);
}

Task<Status> CachedReads::FetchPage(File& file, uint32_t page) {
  if (!file.gate.may_fill() || parts_.cache.Find(file.number, page) != 0) {
    co_await file.gate.AwaitAnyEnd();
    co_return Status();
  }
  if (parts_.cache.RoomToFill() == 0) co_return co_await parts_.write_back.WaitForRoom();
  TaskGroup fill;
  StartFills(file, page, uint64_t{page} + 1, fill);
  co_return co_await fill.Join();
}

Task<Result<uint64_t>> CachedReads::ReadPages(File& file, Range range, const PageSink& sink) {
  co_await file.chain.Drain();
  while (CopyResident(file, range, sink)) {
    if (!file.gate.may_fill()) {
      // Holding the chain keeps further direct writes from starting meanwhile.
      const Mutex::Guard turn = co_await file.chain.Turn();
      co_await file.gate.Await(TransferGate::kMayFill);
    }
    const uint64_t first = range.begin / kPageBytes;
    const uint64_t end = std::min(DivideUp(range.end, kPageBytes), first + kMaxIoBuffers + 1);
    const bool filling = parts_.cache.Find(file.number, first) != 0;
    if (!filling && parts_.cache.RoomToFill() == 0) {
      CO_TRY(co_await parts_.write_back.WaitForRoom());
      continue;
    }

    TaskGroup fills;
    StartFills(file, first, end, fills, file.read_ahead.IsSequential(first));
    // Holes are there already, and reading ahead might evict them.
    const bool more = CopyResident(file, range, sink);
    const uint64_t ahead = file.read_ahead.OnMiss(first, end, MaxReadAheadPages());
    parts_.counters.pages_read_ahead += StartFills(file, end, ahead, parts_.background, true);

    CO_TRY(co_await fills.Join());
    while (more) {
      const FrameId frame = parts_.cache.Find(file.number, range.begin / kPageBytes);
      if (frame == 0 || parts_.cache.state(frame) != State::kFilling) break;
      co_await file.gate.AwaitAnyEnd();
    }
  }
  co_return range.begin;
}

Task<Result<uint64_t>> CachedReads::Read(File& file, uint64_t offset_bytes,
                                         std::span<std::byte> buffer) {
  if (offset_bytes >= shm::kMaxFileBytes) co_return 0;
  const auto place = [&](Range part) {
    return buffer.subspan(part.begin - offset_bytes, part.size());
  };
  const auto mapped = [&file](Range part) {
    const bool ahead = (file.inode.flags & shm::kInodeMappedWritable) != 0;
    return ahead ? file.mapping->present().First(part) : std::nullopt;
  };
  Status loaded;
  const PageSink copy = [&](uint64_t at, std::span<const std::byte> bytes) {
    const Range part{at, at + bytes.size()};
    std::memcpy(place(part).data(), bytes.data(), bytes.size());
    if (mapped(part) && loaded.ok()) loaded = file.mapping->Load(at, place(part));
  };
  co_await file.chain.Drain();
  Range range{offset_bytes, offset_bytes + buffer.size()};
  // What a mapping has needs no device.
  const std::optional<Range> front = mapped(Intersection(range, {0, file.inode.size_bytes}));
  if (front && front->begin == range.begin) {
    CO_TRY(file.mapping->Load(front->begin, place(*front)));
    range.begin = front->end;
  }
  if (!file.mapping) FillAround(file, range.begin / kPageBytes);
  CO_TRY_ASSIGN(const uint64_t end, co_await ReadPages(file, range, copy));
  CO_TRY(loaded);
  co_return end - offset_bytes;
}

void CachedReads::DropClean(const File& file, uint32_t first, uint32_t end) {
  std::vector<FrameId> frames = parts_.cache.FramesOf(file.number, first, end);
  std::erase_if(frames,
                [this](FrameId frame) { return parts_.cache.state(frame) != State::kClean; });
  parts_.cache.DropAll(std::move(frames));
}

Status CachedReads::Advise(File& file, Range range, int advice) {
  range = {std::min(range.begin, shm::kMaxFileBytes), std::min(range.end, shm::kMaxFileBytes)};
  switch (advice) {
    case POSIX_FADV_NORMAL:
    case POSIX_FADV_SEQUENTIAL:
    case POSIX_FADV_RANDOM:
      file.read_ahead.set_random(advice == POSIX_FADV_RANDOM);
      return {};
    case POSIX_FADV_WILLNEED: {
      const uint64_t first = range.begin / kPageBytes;
      const uint64_t end = std::min(DivideUp(range.end, kPageBytes), first + MaxReadAheadPages());
      StartFills(file, first, end, parts_.background);
      return {};
    }
    case POSIX_FADV_DONTNEED: {
      const uint32_t first = DivideUp(range.begin, kPageBytes);
      const uint32_t end = range.end >= file.inode.size_bytes ? UINT32_MAX : range.end / kPageBytes;
      DropClean(file, first, end);
      parts_.write_back.Start(file);
      return {};
    }
    case POSIX_FADV_NOREUSE:
      return {};
    default:
      return Status(EINVAL);
  }
}

}  // namespace evfs::fs
