#include "evfs/fs/maps/mapped_stores.h"

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/zeroes.h"

namespace evfs::fs {
namespace {

// Other events run between steps.
constexpr uint64_t kStepBytes = 256 * kKiB;

// The first suspects in `range` that hold memory, at most a step. Those before them are cleared.
std::optional<Range> TakeSuspects(Mapping& mapping, Range range) {
  RangeSet& suspects = mapping.stores().suspects();
  while (const std::optional<Range> first = suspects.First(range)) {
    std::optional<Range> step = mapping.present().First(*first);
    const uint64_t data = !step             ? first->end
                          : mapping.whole() ? RoundDown(mapping.NextData(step->begin), kPageBytes)
                                            : step->begin;
    const bool found = step && data < step->end;
    if (found) step = {data, std::min(step->end, data + kStepBytes)};
    suspects.Remove({first->begin, found ? step->end : std::min(data, first->end)});
    if (found) return step;
  }
  return std::nullopt;
}

}  // namespace

// Whether the file has these bytes at the start of the page. Nothing if only the device knows.
std::optional<bool> MappedStores::HasInMemory(const File& file, uint32_t page,
                                              std::span<const std::byte> bytes) {
  const FrameId frame = parts_.cache.Find(file.number, page);
  if (frame != 0 && parts_.cache.state(frame) != PageCache::State::kFilling) {
    return std::memcmp(parts_.cache.bytes(frame), bytes.data(), bytes.size()) == 0;
  }
  if (parts_.layouts[file.number].IsValid(page)) return std::nullopt;
  return IsAllZero(bytes);
}

// Reading a hole through the mapping must not fill it, nor a write that came this way count twice.
// Hold the chain.
Task<Result<bool>> MappedStores::Has(File& file, uint32_t page, std::span<const std::byte> bytes) {
  while (true) {
    if (const std::optional<bool> has = HasInMemory(file, page, bytes)) co_return *has;
    CO_TRY(co_await parts_.reads.FetchPage(file, page));
  }
}

const shm::Commons::Unmaps& MappedStores::UnmapsOf(const File& file) const {
  return parts_.commons.unmaps[shm::LaneOf(file.number)];
}

// The latest that the stores since the last scan can have been made, if the mapping is gone.
std::optional<int64_t> MappedStores::UnmappedAt(const File& file) {
  if (UnmapsOf(file).Count() == file.mapping.unmaps_seen_) return std::nullopt;
  bool still_mapped = false;
  parts_.clients->ForEachHeld(
      [&](NodeId node, bool mapped) { still_mapped |= mapped && node.inode == file.number; });
  if (still_mapped) return std::nullopt;
  return std::min(UnmapsOf(file).time_ns.get(), FileTimeNs());
}

// `range` is whole pages that are present, at most a step. Hold the chain.
Task<Status> MappedStores::ScanStep(File& file, Range range, std::optional<int64_t> unmapped_ns) {
  StoreFinder& stores = file.mapping->stores();
  range.end = std::min<uint64_t>(range.end, file.inode.size_bytes);
  if (range.begin >= range.end) co_return Status();
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(range.size());
  CO_TRY(file.mapping->Load(range.begin, {buffer.get(), range.size()}));
  file.mapping->NoteScanned(parts_.commons.counters[shm::LaneOf(file.number)].Read());
  for (uint64_t at = range.begin; at < range.end; at += kPageBytes) {
    const std::span bytes(&buffer[at - range.begin], std::min(kPageBytes, range.end - at));
    const uint32_t page = at / kPageBytes;
    const std::optional<bool> changed = stores.Changed(page, bytes);
    if (changed == false) continue;
    bool same = false;
    if (!changed.has_value()) {
      CO_TRY_ASSIGN(same, co_await Has(file, page, bytes));
    }
    if (!same) {
      const int64_t time_ns =
          unmapped_ns ? std::max<int64_t>(*unmapped_ns, file.inode.ctime_ns) : FileTimeNs();
      Write write{at, bytes, time_ns, Space::Claim::kNew, Write::Source::kMapping};
      CO_TRY(co_await parts_.writes.WriteInTurn(file, write));
    }
    stores.Remember(page, bytes);
  }
  co_return Status();
}

Task<Status> MappedStores::ScanSuspects(File& file, Range range) {
  const std::optional<int64_t> unmapped_ns = file.mapping ? UnmappedAt(file) : std::nullopt;
  for (uint64_t scanned_bytes = 0;;) {
    // Another scan may have taken suspects, and is done with them once the turn comes.
    Mutex::Guard turn = co_await file.chain.Turn();
    if (!file.mapping) co_return Status();
    const std::optional<Range> step = TakeSuspects(*file.mapping, range);
    if (!step) break;
    if (const Status status = co_await ScanStep(file, *step, unmapped_ns); !status.ok()) {
      file.mapping->stores().suspects().Add(*step);
      parts_.errors.Latch(file, status);
      co_return status;
    }
    range.begin = step->end;
    turn.Unlock();
    if ((scanned_bytes += step->size()) > kStepBytes) {
      scanned_bytes = 0;
      co_await parts_.clients->AwaitRound();
    }
  }
  file.ShowMapping();
  co_return Status();
}

Task<Status> MappedStores::Scan(File& file, Range range) {
  if (!file.mapping || file.doomed) co_return Status();
  // The flag outlasts the last suspects for as long as another scan is at them.
  if (!file.mapping->stores().any() && (file.inode.flags & shm::kInodeMappedWritable) == 0) {
    co_return Status();
  }
  const uint32_t unmaps = UnmapsOf(file).Count();
  StoreFinder::PageTablesOf page_tables;
  // What is present may then be too large to protect.
  if (!file.mapping->whole()) {
    page_tables = [this](uint64_t session) { return parts_.clients->PageTablesOf(session); };
  }
  file.mapping->stores().Collect(range, file.mapping->present(), page_tables);
  CO_TRY(co_await ScanSuspects(file, range));
  if (range.size() == kEverything.size()) file.mapping.unmaps_seen_ = unmaps;
  co_return Status();
}

Task<> MappedStores::ScanForStat(File& file) {
  // A program that keeps asking about a large mapping gets 256 MiB hashed in a second, or the page
  // tables of 64 GiB read, and may run a quarter of a second ahead.
  constexpr int64_t kHashNsPerPage = 16384;
  constexpr int64_t kTableNsPerPage = 64;
  constexpr int64_t kAdvanceNs = kSecondNs / 4;
  if (!file.mapping) co_return;
  // With no block at all, tar and cp take a file for one hole, and do not look.
  if (UnmapsOf(file).Count() == file.mapping.unmaps_seen_ && file.inode.backed_pages != 0) {
    const auto pages = static_cast<int64_t>(file.mapping->memory_bytes() / kPageBytes);
    const int64_t paid_ns =
        std::max(stat_scans_paid_ns_, parts_.now_ns) +
        pages * (file.mapping->stores().guesses() ? kHashNsPerPage : kTableNsPerPage);
    if (paid_ns > parts_.now_ns + kAdvanceNs) co_return;
    stat_scans_paid_ns_ = paid_ns;
  }
  (void)co_await Scan(file);
}

Task<> MappedStores::Watch(File& file, uint64_t session, uint64_t address, Range range) {
  file.mapping->stores().Watch(session, address, range);
  file.ShowMapping();
  // They were sent on the socket just before.
  if (parts_.clients->PageTablesOf(session) < 0) co_await parts_.clients->NoticeDeaths();
}

void MappedStores::Unwatch(File& file, uint64_t session, Range addresses) {
  if (!file.mapping) return;
  file.mapping->stores().Unwatch(
      session, addresses, file.mapping->present(),
      file.mapping->whole() ? -1 : parts_.clients->PageTablesOf(session));
}

}  // namespace evfs::fs
