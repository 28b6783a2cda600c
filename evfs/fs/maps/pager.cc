#include "evfs/fs/maps/pager.h"

#include <sys/mman.h>

#include <algorithm>

namespace evfs::fs {
namespace {

// Other events run between steps.
constexpr uint64_t kStepBytes = MappedPages::kMaxRunBytes;
// Around a fault: as much as the kernel maps at once, or less if other pages must go for it.
constexpr uint64_t kAroundBytes = 64 * kKiB;
constexpr uint64_t kAroundBytesWhenFull = 16 * kKiB;
constexpr uint64_t kMaxAheadBytes = 2 * kMiB;

uint64_t MissingPages(const Mapping& mapping, Range range) {
  uint64_t bytes = 0;
  for (const Range& part : mapping.present().Missing(range)) bytes += part.size();
  return bytes / kPageBytes;
}

}  // namespace

// False if there is none left to try.
Task<bool> Pager::EvictOldest() {
  const std::optional<MappedPages::Run> run = parts_.pages.TakeOldest();
  if (!run) co_return false;
  File* const found = parts_.files.Find(run->node);
  if (found == nullptr || !found->mapping) co_return true;
  const FileUse file(*found);
  const FileMapping::Use use(file->mapping);
  Mapping& mapping = *file->mapping;
  if (!mapping.paged().First(run->range)) co_return true;

  bool saved = !parts_.clients->IsPinned(run->node, run->range);
  if (saved && mapping.stores().MayBeIn(run->range)) {
    mapping.stores().suspects().Add(run->range);
    saved = (co_await parts_.stores.ScanSuspects(*file, run->range)).ok();
  }
  if (saved) {
    // Writes below this are applied, or ahead in the chain.
    const uint32_t lane = shm::LaneOf(file->number);
    const uint64_t watermark = parts_.view.header().watermarks[lane].Read();
    const auto awaits_write = [&](uint32_t page) {
      return parts_.commons.mark(lane, page).IsPast(watermark);
    };
    const Mutex::Guard turn = co_await file->chain.Turn();
    const uint64_t before = parts_.pages.count();
    const shm::Evicting evicting(parts_.view, file->number);
    if (!parts_.clients->IsPinned(run->node, run->range)) {
      if (const Status evicted = mapping.Evict(run->range, awaits_write); !evicted.ok()) {
        parts_.errors.Latch(*file, evicted);
      }
    }
    parts_.counters.pages_evicted += before - parts_.pages.count();
  }
  if (mapping.paged().First(run->range)) parts_.pages.SetAside(*run);
  co_return true;
}

Task<Status> Pager::MakeRoom(uint64_t pages) {
  while (!parts_.pages.TryFit(pages)) {
    if (co_await EvictOldest()) continue;
    co_return co_await parts_.memory.Ask(
        [pages](MappedMemory& memory) { return memory.Claim(pages * kPageBytes); });
  }
  co_return Status();
}

Task<Status> Pager::FillStep(File& file, Range range) {
  Mapping& mapping = *file.mapping;
  CO_TRY(co_await MakeRoom(MissingPages(mapping, range)));
  Status filled;
  const PageSink fill = [&](uint64_t offset_bytes, std::span<const std::byte> bytes) {
    if (filled.ok()) filled = mapping.Fill(offset_bytes, bytes, /*paged=*/true);
  };
  for (const Range& part : mapping.present().Missing(range)) {
    CO_TRY(co_await parts_.reads.ReadPages(file, part, fill));
    CO_TRY(filled);
    // Two copies are worth having only while there is room to spare.
    if (parts_.cache.capacity() - parts_.cache.used() < parts_.pages.share() / 4) {
      parts_.reads.DropClean(file, part.begin / kPageBytes, part.end / kPageBytes);
    }
  }
  co_return mapping.whole() ? mapping.Allocate(range) : Status();
}

Task<Status> Pager::Fill(File& file, Range range) {
  co_await file.chain.Drain();
  if (!file.mapping) co_return Status(ENOENT);
  const uint64_t end = RoundUp(file.inode.size_bytes, kPageBytes);
  if (range.begin >= end) co_return Status(ENXIO);
  range = {RoundDown(range.begin, kPageBytes), RoundUp(std::min(range.end, end), kPageBytes)};
  const FileMapping::Use use(file.mapping);
  if (const uint64_t pages = MissingPages(*file.mapping, range); pages > parts_.pages.share()) {
    CO_TRY(co_await parts_.memory.Ask([bytes = (pages - parts_.pages.share()) * kPageBytes](
                                          MappedMemory& memory) { return memory.Claim(bytes); }));
  }
  for (uint64_t at = range.begin; at < range.end; at += kStepBytes) {
    if (at != range.begin) co_await parts_.clients->AwaitRound();
    CO_TRY(co_await FillStep(file, {at, std::min(range.end, at + kStepBytes)}));
  }
  co_return Status();
}

Task<Status> Pager::FillAhead(File& file, Range range) {
  const uint64_t most_bytes = uint64_t{parts_.pages.share()} / 4 * 3 * kPageBytes;
  return Fill(file, {range.begin, range.begin + std::min(range.size(), most_bytes)});
}

Range Pager::WindowFor(File& file, uint64_t offset_bytes, int advice) const {
  const Range last = file.mapping.last_fault_;
  const uint64_t most_bytes = std::min(kMaxAheadBytes, parts_.pages.share() / 16 * kPageBytes);
  if (advice == MADV_RANDOM) return {offset_bytes, offset_bytes + kPageBytes};
  if (advice == MADV_SEQUENTIAL) return {offset_bytes, offset_bytes + most_bytes};
  if (offset_bytes >= last.end && offset_bytes - last.end < last.size() / 2) {
    return {last.end, last.end + std::max(last.size(), std::min(2 * last.size(), most_bytes))};
  }
  const uint64_t bytes =
      parts_.cache.capacity() < parts_.pages.share() / 4 ? kAroundBytesWhenFull : kAroundBytes;
  return {RoundDown(offset_bytes, bytes), RoundDown(offset_bytes, bytes) + bytes};
}

Task<Status> Pager::Fault(File& file, uint64_t offset_bytes, int advice) {
  ++parts_.counters.page_faults;
  co_await file.chain.Drain();
  offset_bytes = RoundDown(offset_bytes, kPageBytes);
  if (!file.mapping || offset_bytes >= file.inode.size_bytes) co_return Status(ENXIO);
  const Range page{offset_bytes, offset_bytes + kPageBytes};
  if (!file.mapping->present().First(page)) {
    file.mapping.last_fault_ = WindowFor(file, offset_bytes, advice);
    // A page beside it may be the only one that the device cannot read.
    std::ignore = co_await Fill(file, file.mapping.last_fault_);
  }
  co_return co_await Fill(file, page);
}

Task<Status> Pager::EvictOverdue(uint64_t pages) {
  const uint64_t wanted = parts_.pages.count() - std::min(pages, parts_.pages.count());
  while (parts_.pages.count() > wanted) {
    if (!co_await EvictOldest()) break;
    co_await parts_.clients->AwaitRound();
  }
  aging_ = false;
  co_return Status();
}

void Pager::Age() {
  parts_.pages.GiveBack();
  if (aging_) return;
  if (const uint64_t pages = parts_.pages.TakeOverdue()) {
    aging_ = true;
    parts_.background.Spawn(EvictOverdue(pages));
  }
}

void Pager::Review() {
  MappedPages& pages = parts_.pages;
  pages.Requeue();
  // Pins have gone, or there is room for stores again.
  if (pages.count() > pages.borrowed() && !pages.TryFit(0) && !std::exchange(aging_, true)) {
    parts_.background.Spawn(EvictOverdue(pages.count() - pages.borrowed()));
  }
  if (!pages.mostly_stale()) return;
  pages.ClearQueue();
  for (const File* file : parts_.files.active()) {
    if (!file->mapping) continue;
    for (const Range& part : file->mapping->paged().Within(kEverything)) {
      pages.Queue({file->id(), part});
    }
  }
}

}  // namespace evfs::fs
