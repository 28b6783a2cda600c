#include "evfs/fs/map.h"

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/zeroes.h"
#include "evfs/fs/read.h"
#include "evfs/fs/write.h"
#include "evfs/fs/write_back.h"

namespace evfs::fs {
namespace {

// Other events run between steps.
constexpr uint64_t kStepBytes = 256 * kKiB;

void SetFlags(File& file, uint32_t flags) {
  const shm::Version::Change change(file.inode.version);
  file.inode.flags = (file.inode.flags & ~(shm::kInodeMapped | shm::kInodeMappedWritable)) | flags;
}

// Measuring all mappings costs a system call each, so it is done only when the limit seems near.
bool ClaimMemory(Volume& volume, uint64_t bytes) {
  const uint64_t limit = volume.options.max_mapped_bytes;
  if (volume.mapped_bytes_bound + bytes > limit) {
    volume.mapped_bytes_bound = 0;
    for (const File* file : volume.files.active()) {
      if (file->mapping) volume.mapped_bytes_bound += file->mapping->memory_bytes();
    }
  }
  if (volume.mapped_bytes_bound + bytes > limit) return false;
  volume.mapped_bytes_bound += bytes;
  return true;
}

// Passes over clusters that have no space, and so no data: a sparse file may have millions.
uint64_t SkipHoles(Volume& volume, const File& file, uint64_t offset_bytes) {
  if (offset_bytes < kHeadPages * kPageBytes) return offset_bytes;
  const Layout::Clusters& clusters = volume.layouts[file.number].clusters();
  const auto next = clusters.lower_bound(offset_bytes / kClusterBytes);
  if (next == clusters.end()) return UINT64_MAX;
  return std::max(offset_bytes, next->first * kClusterBytes);
}

Task<Status> CopyIn(Volume& volume, File& file, Range range) {
  Mapping& mapping = *file.mapping;
  Status stored;
  const PageSink copy = [&](uint64_t offset_bytes, std::span<const std::byte> bytes) {
    if (stored.ok()) stored = mapping.Fill(offset_bytes, bytes);
  };
  for (uint64_t at = range.begin; at < std::min<uint64_t>(range.end, file.inode.size_bytes);
       at = SkipHoles(volume, file, at + kStepBytes)) {
    if (at != range.begin) co_await volume.clients->AwaitRound();
    const Range step{at, std::min(range.end, at + kStepBytes)};
    CO_TRY(co_await ReadPages(volume, file, step, copy));
    CO_TRY(stored);
  }
  co_return Status();
}

// Whether the file has these bytes at the start of the page. Nothing if only the device knows.
std::optional<bool> HasInMemory(Volume& volume, const File& file, uint32_t page,
                                std::span<const std::byte> bytes) {
  const FrameId frame = volume.cache.Find(file.number, page);
  if (frame != 0 && volume.cache.state(frame) != PageCache::State::kFilling) {
    return std::memcmp(volume.cache.bytes(frame), bytes.data(), bytes.size()) == 0;
  }
  if (volume.layouts[file.number].IsValid(page)) return std::nullopt;
  return IsAllZero(bytes);
}

// Reading a hole through the mapping must not fill it, nor a write that came this way count twice.
// Hold the chain.
Task<Result<bool>> Has(Volume& volume, File& file, uint32_t page,
                       std::span<const std::byte> bytes) {
  while (true) {
    if (const std::optional<bool> has = HasInMemory(volume, file, page, bytes)) co_return *has;
    CO_TRY(co_await FetchPage(volume, file, page));
  }
}

const shm::Commons::Unmaps& UnmapsOf(const Volume& volume, const File& file) {
  return volume.commons.unmaps[shm::LaneOf(file.number)];
}

// The latest that the stores since the last harvest can have been made, if the mapping is gone.
std::optional<int64_t> UnmappedAt(Volume& volume, const File& file) {
  if (UnmapsOf(volume, file).Count() == file.unmaps_seen) return std::nullopt;
  bool still_mapped = false;
  volume.clients->ForEachHeld(
      [&](NodeId node, bool mapped) { still_mapped |= mapped && node.inode == file.number; });
  if (still_mapped) return std::nullopt;
  return std::min(UnmapsOf(volume, file).time_ns.get(), FileTimeNs());
}

// `range` is whole pages, at most a step. Hold the chain.
Task<Status> HarvestStep(Volume& volume, File& file, Range range, const PageBuffer& buffer,
                         std::optional<int64_t> unmapped_ns) {
  Mapping& mapping = *file.mapping;
  range.end = std::min<uint64_t>(range.end, file.inode.size_bytes);
  if (range.begin >= range.end) co_return Status();
  CO_TRY(mapping.Load(range.begin, buffer.bytes().first(range.size())));
  for (uint64_t at = range.begin; at < range.end; at += kPageBytes) {
    const std::span bytes =
        buffer.bytes().subspan(at - range.begin, std::min(kPageBytes, range.end - at));
    const uint32_t page = at / kPageBytes;
    const std::optional<bool> changed = mapping.Changed(page, bytes);
    if (changed == false) continue;
    bool same = false;
    if (!changed.has_value()) {
      CO_TRY_ASSIGN(same, co_await Has(volume, file, page, bytes));
    }
    if (!same) {
      const int64_t time_ns =
          unmapped_ns ? std::max<int64_t>(*unmapped_ns, file.inode.ctime_ns) : FileTimeNs();
      Write write{at, bytes, time_ns, Space::Claim::kNew, true};
      CO_TRY(co_await WriteInTurn(volume, file, write));
    }
    mapping.Remember(page, bytes);
  }
  co_return Status();
}

Task<Status> HarvestAll(Volume& volume, File& file) {
  const PageBuffer buffer(kStepBytes);
  const std::optional<int64_t> unmapped_ns = UnmappedAt(volume, file);
  for (uint64_t at = 0;;) {
    Mutex::Guard turn = co_await file.chain.Turn();
    if (!file.mapping) co_return Status();
    at = RoundDown(file.mapping->NextData(at), kPageBytes);
    const std::vector<Range> left = file.mapping->writable().Within({at, file.inode.size_bytes});
    if (left.empty()) co_return Status();
    const Range step{left[0].begin, std::min(left[0].end, left[0].begin + kStepBytes)};
    CO_TRY(co_await HarvestStep(volume, file, step, buffer, unmapped_ns));
    at = RoundUp(step.end, kPageBytes);
    turn.Unlock();
    if (step.size() == kStepBytes) co_await volume.clients->AwaitRound();
  }
}

Task<Status> Review(Volume& volume, FileUse file) {
  const Mutex::Guard held = co_await file->mapping_lock.Lock();
  const bool unused = !file->mapping_wanted;
  const Status status = co_await Harvest(volume, *file);
  if (file->mapping && !file->mapping->writable().empty()) StartWriteBack(volume, *file);
  // After a failure the mapping alone has the stores, until there is room for them.
  if (!unused || (!status.ok() && volume.journal.failure().ok())) co_return status;
  const Mutex::Guard turn = co_await file->chain.Turn();
  if (!file->mapping_wanted) {
    file->mapping.reset();
    SetFlags(*file, 0);
    // Writers stop waiting for each write.
    volume.view.RevokeGrants();
  }
  co_return status;
}

}  // namespace

Task<Status> Map(Volume& volume, File& file, Range range, bool writable) {
  if (range.begin >= range.end || range.end > shm::kMaxFileBytes) co_return Status(EINVAL);
  range = {RoundDown(range.begin, kPageBytes), RoundUp(range.end, kPageBytes)};
  file.mapping_wanted = true;
  const Mutex::Guard held = co_await file.mapping_lock.Lock();
  if (!file.mapping) {
    Mutex::Guard turn = co_await file.chain.Turn();
    while (file.direct_writes != 0) co_await file.progress.Wait();
    CO_TRY_ASSIGN(file.mapping, Mapping::Create(file.inode.size_bytes));
    file.unmaps_seen = UnmapsOf(volume, file).Count();
    SetFlags(file, shm::kInodeMapped);
    turn.Unlock();
    // Writes that did not know of the mapping must be in it before anyone can look.
    volume.view.RevokeGrants();
    co_await volume.clients->AwaitRound();
  }
  co_await Settle(file);

  for (const Range& part : file.mapping->filled().Missing(range)) {
    const uint64_t size_bytes = file.inode.size_bytes;
    const uint64_t data_bytes =
        std::min(std::min(part.end, size_bytes) - std::min(part.begin, size_bytes),
                 file.inode.backed_pages * kPageBytes);
    if (!ClaimMemory(volume, data_bytes)) co_return Status(ENOMEM);
    file.mapping->followed().Add(part);
    CO_TRY(co_await CopyIn(volume, file, part));
    file.mapping->filled().Add(part);
  }
  if (writable) {
    file.mapping->writable().Add(range);
    SetFlags(file, shm::kInodeMapped | shm::kInodeMappedWritable);
  }
  co_return Status();
}

Task<Status> Harvest(Volume& volume, File& file) {
  if (!file.mapping || file.mapping->writable().empty() || file.doomed) co_return Status();
  const uint32_t unmaps = UnmapsOf(volume, file).Count();
  const Status status = co_await HarvestAll(volume, file);
  if (status.ok()) {
    file.unmaps_seen = unmaps;
  } else {
    volume.Latch(file, status);
  }
  co_return status;
}

Task<> HarvestForStat(Volume& volume, File& file) {
  // A program that keeps asking about a large mapping gets 256 MiB looked at in a second, and may
  // run a quarter of a second ahead.
  constexpr int64_t kCostNsPerByte = 4;
  constexpr int64_t kAdvanceNs = kSecondNs / 4;
  if (!file.mapping) co_return;
  // With no block at all, tar and cp take a file for one hole, and do not look.
  if (UnmapsOf(volume, file).Count() == file.unmaps_seen && file.inode.backed_pages != 0) {
    const int64_t paid_ns = std::max(volume.stat_harvests_paid_ns, volume.now_ns) +
                            static_cast<int64_t>(file.mapping->memory_bytes()) * kCostNsPerByte;
    if (paid_ns > volume.now_ns + kAdvanceNs) co_return;
    volume.stat_harvests_paid_ns = paid_ns;
  }
  (void)co_await Harvest(volume, file);
}

void ReviewMappings(Volume& volume, bool harvest_all, TaskGroup& group) {
  std::vector<FileUse> files = volume.files.Select(
      [](const File& file) { return file.mapping && !file.mapping_lock.locked(); });
  if (files.empty()) return;
  for (const FileUse& file : files) file->mapping_wanted = false;
  volume.clients->ForEachHeld([&volume](NodeId node, bool mapped) {
    File* file = mapped && volume.tree.Exists(node) ? volume.files.Find(node.inode) : nullptr;
    if (file != nullptr) file->mapping_wanted = true;
  });
  for (FileUse& file : files) {
    if (harvest_all || !file->mapping_wanted) group.Spawn(Review(volume, std::move(file)));
  }
}

}  // namespace evfs::fs
