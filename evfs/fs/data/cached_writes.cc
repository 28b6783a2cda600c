#include "evfs/fs/data/cached_writes.h"

#include <algorithm>
#include <cstring>

#include "evfs/base/zeroes.h"

namespace evfs::fs {
namespace {

using State = PageCache::State;

}  // namespace

// Why a write cannot be done now.
struct CachedWrites::Obstacle {
  enum Kind : uint8_t { kNone, kTooLarge, kTransfer, kMissingPage, kNoRoom, kNoSpace, kNoMemory };

  Kind kind = kNone;
  // The one that is missing, or those that lack space.
  uint32_t page = 0;
  uint32_t end_page = 0;
};

// Calls `visit(page, offset in it, bytes)` for each page that the write changes.
//
// The device may hold anything past the end of the file in its last page. So a write that leaves a
// gap there also writes the gap, as zeroes.
class CachedWrites::Pieces {
 public:
  Pieces(const PageCache& cache, const Layout& layout, const File& file, uint64_t offset_bytes,
         std::span<const std::byte> bytes)
      : size_bytes_(file.inode.size_bytes), offset_bytes_(offset_bytes), bytes_(bytes) {
    if (offset_bytes <= size_bytes_ || size_bytes_ % kPageBytes == 0) return;
    const uint32_t page = size_bytes_ / kPageBytes;
    const FrameId frame = cache.Find(file.number, page);
    if (layout.IsValid(page) || (frame != 0 && cache.state(frame) != State::kClean)) {
      gap_bytes_ = std::min(offset_bytes, RoundUp(size_bytes_, kPageBytes)) - size_bytes_;
    }
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    if (gap_bytes_ != 0) {
      visit(size_bytes_ / kPageBytes, size_bytes_ % kPageBytes, Zeroes(gap_bytes_));
    }
    for (size_t done = 0; done < bytes_.size();) {
      const uint64_t at = offset_bytes_ + done;
      const size_t count = std::min(bytes_.size() - done, kPageBytes - at % kPageBytes);
      visit(at / kPageBytes, at % kPageBytes, bytes_.subspan(done, count));
      done += count;
    }
  }

  // Whether the page has bytes of the file that this piece leaves as they are.
  bool KeepsBytes(uint64_t page, size_t within, size_t count) const {
    const uint64_t start = page * kPageBytes;
    return start < size_bytes_ &&
           (within != 0 || count < std::min(kPageBytes, size_bytes_ - start));
  }

 private:
  uint64_t size_bytes_;
  uint64_t offset_bytes_;
  std::span<const std::byte> bytes_;
  size_t gap_bytes_ = 0;
};

void CachedWrites::Put(File& file, uint32_t page, size_t within, std::span<const std::byte> bytes) {
  FrameId frame = parts_.cache.Find(file.number, page);
  if (frame == 0) {
    frame = parts_.cache.StoreNew(file.number, page, within, bytes);
  } else {
    if (parts_.cache.state(frame) == State::kWriting) frame = parts_.cache.Supersede(frame);
    parts_.cache.Store(frame, within, bytes);
  }
  if (parts_.cache.state(frame) != State::kDirty) parts_.dirty.Add(file, frame);
  parts_.dirty.NoteChanged(file, frame, page, within, bytes.size());
}

CachedWrites::Obstacle CachedWrites::FindObstacle(const File& file, const Pieces& pieces) {
  if (!file.gate.may_fill()) return {Obstacle::kTransfer};
  Obstacle obstacle;
  uint32_t frames = 0;
  pieces.ForEach([&](uint32_t page, size_t within, std::span<const std::byte> bytes) {
    const FrameId frame = parts_.cache.Find(file.number, page);
    const State state = frame != 0 ? parts_.cache.state(frame) : State::kFree;
    frames += state != State::kDirty;
    if (state == State::kFilling) obstacle = {Obstacle::kTransfer};
    if (frame == 0 && pieces.KeepsBytes(page, within, bytes.size()) &&
        parts_.layouts[file.number].IsValid(page)) {
      obstacle = {Obstacle::kMissingPage, page};
    }
  });
  if (frames != 0 && !parts_.cache.HasRoomToDirty(frames)) return {Obstacle::kNoRoom};
  return obstacle;
}

// The memory that a write would add to the parts of a mapping that are filled whole.
uint64_t CachedWrites::MappedGrowth(const File& file, Range range) {
  uint64_t bytes = 0;
  for (const Range& part : file.mapping->present().Within(range)) {
    for (uint64_t page = part.begin / kPageBytes; page * kPageBytes < part.end; ++page) {
      const FrameId frame = parts_.cache.Find(file.number, page);
      const bool has_data = parts_.layouts[file.number].IsValid(page) ||
                            (frame != 0 && parts_.cache.state(frame) != State::kClean);
      if (!has_data) bytes += kPageBytes;
    }
  }
  return bytes;
}

void CachedWrites::PassToMapping(File& file, const Write& write) {
  const Range range{write.offset_bytes, write.offset_bytes + write.bytes.size()};
  Status passed = range.end > file.inode.size_bytes ? file.mapping->Resize(range.end) : Status();
  if (write.source == Write::Source::kCallThatStored) {
    file.mapping->NoteStored(range, write.ticket);
    file.ShowMapping();
  } else if (passed.ok()) {
    passed = file.mapping->Store(range.begin, write.bytes);
  }
  if (!passed.ok()) parts_.errors.Latch(file, passed);
}

CachedWrites::Obstacle CachedWrites::Attempt(File& file, Write& write) {
  const uint64_t size_bytes = file.inode.size_bytes;
  const uint64_t offset = write.offset_bytes == Write::kAppend ? size_bytes : write.offset_bytes;
  if (offset > shm::kMaxFileBytes - write.bytes.size()) return {Obstacle::kTooLarge};
  const uint64_t end = offset + write.bytes.size();

  const Pieces pieces(parts_.cache, parts_.layouts[file.number], file, offset, write.bytes);
  if (const Obstacle found = FindObstacle(file, pieces); found.kind != Obstacle::kNone) {
    return found;
  }
  const bool passes_on = file.mapping && write.source != Write::Source::kMapping;
  const uint64_t growth_bytes =
      passes_on && file.mapping->whole() ? MappedGrowth(file, {offset, end}) : 0;
  if (growth_bytes > file.mapping.claimed_bytes_) return {Obstacle::kNoMemory};
  const uint32_t first_page = offset / kPageBytes;
  const uint32_t end_page = DivideUp(end, kPageBytes);
  if (!write.bytes.empty() && !parts_.placement.TryBack(file, first_page, end_page, write.claim)) {
    return {Obstacle::kNoSpace, first_page, end_page};
  }
  // Taking a frame for one page must not evict another.
  pieces.ForEach([&](uint32_t page, size_t /*within*/, std::span<const std::byte> /*bytes*/) {
    const FrameId frame = parts_.cache.Find(file.number, page);
    if (frame != 0 && parts_.cache.state(frame) == State::kClean) parts_.dirty.Add(file, frame);
  });
  pieces.ForEach([&](uint32_t page, size_t within, std::span<const std::byte> bytes) {
    Put(file, page, within, bytes);
  });

  write.offset_bytes = offset;
  file.mapping.claimed_bytes_ -= growth_bytes;
  if (passes_on) PassToMapping(file, write);
  NoteModified(file, end, write.time_ns);
  return {};
}

// Most small writes land in one page that is dirty already, and so is backed and stays put.
bool CachedWrites::TryOverwriteDirty(File& file, Write& write) {
  const uint64_t size_bytes = file.inode.size_bytes;
  const uint64_t offset = write.offset_bytes == Write::kAppend ? size_bytes : write.offset_bytes;
  const size_t within = offset % kPageBytes;
  if (offset > size_bytes || within + write.bytes.size() > kPageBytes) return false;
  const uint32_t page = offset / kPageBytes;
  const FrameId frame = parts_.cache.Find(file.number, page);
  if (frame == 0 || parts_.cache.state(frame) != State::kDirty) return false;
  parts_.cache.Store(frame, within, write.bytes);
  parts_.dirty.NoteChanged(file, frame, page, within, write.bytes.size());
  write.offset_bytes = offset;
  if (file.mapping) PassToMapping(file, write);
  NoteModified(file, offset + write.bytes.size(), write.time_ns);
  return true;
}

// A whole page at the end of a file needs no look at what is there.
[[gnu::flatten]] bool CachedWrites::TryAddPage(File& file, Write& write) {
  const uint64_t end = file.inode.size_bytes;
  const uint32_t page = end / kPageBytes;
  if (write.bytes.size() != kPageBytes || end % kPageBytes != 0 ||
      (write.offset_bytes != Write::kAppend && write.offset_bytes != end) ||
      end > shm::kMaxFileBytes - kPageBytes || file.mapping || !file.gate.may_fill() ||
      !parts_.cache.HasRoomToDirty(1) || parts_.cache.Find(file.number, page) != 0 ||
      !parts_.placement.TryBack(file, page, page + 1, write.claim)) {
    return false;
  }
  Put(file, page, 0, write.bytes);
  write.offset_bytes = end;
  NoteModified(file, end + kPageBytes, write.time_ns);
  return true;
}

// Lets the reads that chained writes need overlap, although the writes go one by one.
void CachedWrites::Prefetch(File& file, const Write& write) {
  constexpr uint32_t kMaxTransfers = 128;
  if (file.gate.transfers() >= kMaxTransfers || write.offset_bytes >= file.inode.size_bytes) return;
  for (const uint64_t edge : {write.offset_bytes, write.offset_bytes + write.bytes.size()}) {
    if (edge % kPageBytes == 0 || edge >= shm::kMaxFileBytes) continue;
    const uint32_t page = edge / kPageBytes;
    if (parts_.layouts[file.number].IsValid(page)) {
      parts_.reads.StartFills(file, page, uint64_t{page} + 1, parts_.background);
    }
  }
}

void CachedWrites::NoteModified(File& file, uint64_t end_bytes, int64_t time_ns) {
  shm::Inode& inode = file.inode;
  const bool new_time =
      time_ns != kKeepTimes && (inode.mtime_ns != time_ns || inode.NeedsChangeTime(time_ns));
  const bool was_near_limit = inode.size_bytes > shm::kNearSizeLimitBytes;
  // Readers share this cache line, so it is left alone when nothing changes.
  if (new_time || end_bytes > inode.size_bytes) {
    const shm::Version::Change change(inode.content_version);
    if (end_bytes > inode.size_bytes) inode.size_bytes = end_bytes;
    if (new_time) {
      inode.NoteWriteTime(time_ns);
      JournalLink::NoteNewTimes(file);
    }
  }
  if (end_bytes > shm::kNearSizeLimitBytes && !was_near_limit) parts_.view.BumpWriterEpoch();
  if (!file.write_back.queued()) parts_.write_back.Queue(file);
}

bool CachedWrites::TryWrite(File& file, Write& write) {
  return file.chain.idle() && (TryOverwriteDirty(file, write) || TryAddPage(file, write) ||
                               Attempt(file, write).kind == Obstacle::kNone);
}

Task<Status> CachedWrites::WriteChained(File& file, Write& write) {
  ++parts_.counters.chained_events;
  if (!file.chain.idle()) Prefetch(file, write);
  const Mutex::Guard turn = co_await file.chain.Turn();
  co_return co_await WriteInTurn(file, write);
}

Task<Result<Range>> CachedWrites::Append(File& file, std::span<const std::byte> bytes,
                                         int64_t time_ns) {
  const Mutex::Guard turn = co_await file.chain.Turn();
  co_await file.gate.Await(TransferGate::kNoDirectWrites);
  Range written{file.inode.size_bytes, file.inode.size_bytes};
  if (written.begin == shm::kMaxFileBytes) co_return Status(EFBIG);
  bytes = bytes.first(std::min(bytes.size(), shm::kMaxFileBytes - written.begin));
  while (written.size() < bytes.size()) {
    const size_t count = std::min<size_t>(bytes.size() - written.size(), shm::kMaxWriteBytes);
    Write write{written.end, bytes.subspan(written.size(), count), time_ns};
    const Status status = co_await WriteInTurn(file, write);
    if (!status.ok() && written.size() == 0) co_return status;
    if (!status.ok()) break;
    written.end += count;
  }
  co_return written;
}

Task<Status> CachedWrites::WriteInTurn(File& file, Write& write) {
  while (true) {
    // Its dirty pages are not written back, so room for more might never come.
    if (file.doomed) co_return Status();
    const Obstacle obstacle = Attempt(file, write);
    if (obstacle.kind == Obstacle::kNone) co_return Status();
    if (obstacle.kind == Obstacle::kTooLarge) co_return Status(EFBIG);
    if (obstacle.kind == Obstacle::kTransfer) {
      co_await file.gate.AwaitAnyEnd();
    } else if (obstacle.kind == Obstacle::kNoSpace) {
      CO_TRY(co_await parts_.placement.Back(file, obstacle.page, obstacle.end_page, write.claim));
    } else if (obstacle.kind == Obstacle::kNoMemory) {
      CO_TRY(co_await parts_.mapped_memory.Ask(
          [](MappedMemory& memory) { return memory.Claim(shm::kMaxWriteBytes); }));
      file.mapping.claimed_bytes_ += shm::kMaxWriteBytes;
    } else if (obstacle.kind == Obstacle::kNoRoom) {
      CO_TRY(co_await parts_.write_back.WaitForRoom());
    } else {
      CO_TRY(co_await parts_.reads.FetchPage(file, obstacle.page));
    }
  }
}

}  // namespace evfs::fs
