#include "evfs/fs/data/mappings.h"

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/zeroes.h"

namespace evfs::fs {
namespace {

// Other events run between steps.
constexpr uint64_t kStepBytes = 256 * kKiB;

void SetFlags(File& file, uint32_t flags) {
  const shm::Version::Change change(file.inode.content_version);
  file.inode.flags = (file.inode.flags & ~(shm::kInodeMapped | shm::kInodeMappedWritable)) | flags;
}

}  // namespace

uint64_t Mappings::MeasureMemory() const {
  uint64_t bytes = 0;
  for (const File* file : parts_.files.active()) {
    if (file->mapping) bytes += file->mapping->memory_bytes();
  }
  return bytes;
}

bool Mappings::any() const {
  return std::ranges::any_of(parts_.files.active(),
                             [](const File* file) { return static_cast<bool>(file->mapping); });
}

// Passes over clusters that have no space, and so no data: a sparse file may have millions.
uint64_t Mappings::SkipHoles(const File& file, uint64_t offset_bytes) {
  if (offset_bytes < kHeadPages * kPageBytes) return offset_bytes;
  const Layout::Clusters& clusters = parts_.layouts[file.number].clusters();
  const auto next = clusters.lower_bound(offset_bytes / kClusterBytes);
  if (next == clusters.end()) return UINT64_MAX;
  return std::max(offset_bytes, next->first * kClusterBytes);
}

Task<Status> Mappings::CopyIn(File& file, Range range) {
  Mapping& mapping = *file.mapping;
  Status stored;
  const PageSink copy = [&](uint64_t offset_bytes, std::span<const std::byte> bytes) {
    if (stored.ok()) stored = mapping.Fill(offset_bytes, bytes);
  };
  for (uint64_t at = range.begin; at < std::min<uint64_t>(range.end, file.inode.size_bytes);
       at = SkipHoles(file, at + kStepBytes)) {
    if (at != range.begin) co_await parts_.clients->AwaitRound();
    const Range step{at, std::min(range.end, at + kStepBytes)};
    CO_TRY(co_await parts_.reads.ReadPages(file, step, copy));
    CO_TRY(stored);
  }
  co_return Status();
}

// Whether the file has these bytes at the start of the page. Nothing if only the device knows.
std::optional<bool> Mappings::HasInMemory(const File& file, uint32_t page,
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
Task<Result<bool>> Mappings::Has(File& file, uint32_t page, std::span<const std::byte> bytes) {
  while (true) {
    if (const std::optional<bool> has = HasInMemory(file, page, bytes)) co_return *has;
    CO_TRY(co_await parts_.reads.FetchPage(file, page));
  }
}

const shm::Commons::Unmaps& Mappings::UnmapsOf(const File& file) {
  return parts_.commons.unmaps[shm::LaneOf(file.number)];
}

// The latest that the stores since the last scan can have been made, if the mapping is gone.
std::optional<int64_t> Mappings::UnmappedAt(const File& file) {
  if (UnmapsOf(file).Count() == file.mapping.unmaps_seen_) return std::nullopt;
  bool still_mapped = false;
  parts_.clients->ForEachHeld(
      [&](NodeId node, bool mapped) { still_mapped |= mapped && node.inode == file.number; });
  if (still_mapped) return std::nullopt;
  return std::min(UnmapsOf(file).time_ns.get(), FileTimeNs());
}

// `range` is whole pages, at most a step. Hold the chain.
Task<Status> Mappings::ScanStep(File& file, Range range, const PageBuffer& buffer,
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
      CO_TRY_ASSIGN(same, co_await Has(file, page, bytes));
    }
    if (!same) {
      const int64_t time_ns =
          unmapped_ns ? std::max<int64_t>(*unmapped_ns, file.inode.ctime_ns) : FileTimeNs();
      Write write{at, bytes, time_ns, Space::Claim::kNew, true};
      CO_TRY(co_await parts_.writes.WriteInTurn(file, write));
    }
    mapping.Remember(page, bytes);
  }
  co_return Status();
}

Task<Status> Mappings::ScanAll(File& file) {
  const PageBuffer buffer(kStepBytes);
  const std::optional<int64_t> unmapped_ns = UnmappedAt(file);
  for (uint64_t at = 0;;) {
    Mutex::Guard turn = co_await file.chain.Turn();
    if (!file.mapping) co_return Status();
    at = RoundDown(file.mapping->NextData(at), kPageBytes);
    const std::vector<Range> left = file.mapping->writable().Within({at, file.inode.size_bytes});
    if (left.empty()) co_return Status();
    const Range step{left[0].begin, std::min(left[0].end, left[0].begin + kStepBytes)};
    CO_TRY(co_await ScanStep(file, step, buffer, unmapped_ns));
    at = RoundUp(step.end, kPageBytes);
    turn.Unlock();
    if (step.size() == kStepBytes) co_await parts_.clients->AwaitRound();
  }
}

Task<Status> Mappings::ReviewOne(FileUse file) {
  const Mutex::Guard held = co_await file->mapping.lock_.Lock();
  const bool unused = !file->mapping.wanted_;
  const Status status = co_await Scan(*file);
  if (file->mapping && !file->mapping->writable().empty()) parts_.write_back.Start(*file);
  // After a failure the mapping alone has the stores, until there is room for them.
  if (!unused || (!status.ok() && parts_.journal.failure().ok())) co_return status;
  const Mutex::Guard turn = co_await file->chain.Turn();
  if (!file->mapping.wanted_) {
    file->mapping.memfd_.reset();
    SetFlags(*file, 0);
    // Writers stop waiting for each write.
    parts_.view.BumpWriterEpoch();
  }
  co_return status;
}

Task<Status> Mappings::Map(File& file, Range range, bool writable) {
  if (range.begin >= range.end || range.end > shm::kMaxFileBytes) co_return Status(EINVAL);
  range = {RoundDown(range.begin, kPageBytes), RoundUp(range.end, kPageBytes)};
  file.mapping.wanted_ = true;
  const Mutex::Guard held = co_await file.mapping.lock_.Lock();
  if (!file.mapping) {
    Mutex::Guard turn = co_await file.chain.Turn();
    co_await file.gate.Await(TransferGate::kNoDirectWrites);
    CO_TRY_ASSIGN(file.mapping.memfd_, Mapping::Create(file.inode.size_bytes));
    file.mapping.unmaps_seen_ = UnmapsOf(file).Count();
    SetFlags(file, shm::kInodeMapped);
    turn.Unlock();
    // Writes that did not know of the mapping must be in it before anyone can look.
    parts_.view.BumpWriterEpoch();
    co_await parts_.clients->AwaitRound();
  }
  co_await file.chain.Drain();

  for (const Range& part : file.mapping->filled().Missing(range)) {
    const uint64_t size_bytes = file.inode.size_bytes;
    const uint64_t data_bytes =
        std::min(std::min(part.end, size_bytes) - std::min(part.begin, size_bytes),
                 file.inode.backed_pages * kPageBytes);
    CO_TRY(co_await parts_.memory.Ask(
        [data_bytes](MappedMemory& memory) { return memory.Claim(data_bytes); }));
    file.mapping->followed().Add(part);
    CO_TRY(co_await CopyIn(file, part));
    file.mapping->filled().Add(part);
  }
  if (writable) {
    file.mapping->writable().Add(range);
    SetFlags(file, shm::kInodeMapped | shm::kInodeMappedWritable);
  }
  co_return Status();
}

Task<Status> Mappings::Scan(File& file) {
  if (!file.mapping || file.mapping->writable().empty() || file.doomed) co_return Status();
  const uint32_t unmaps = UnmapsOf(file).Count();
  const Status status = co_await ScanAll(file);
  if (status.ok()) {
    file.mapping.unmaps_seen_ = unmaps;
  } else {
    parts_.errors.Latch(file, status);
  }
  co_return status;
}

Task<> Mappings::ScanForStat(File& file) {
  // A program that keeps asking about a large mapping gets 256 MiB looked at in a second, and may
  // run a quarter of a second ahead.
  constexpr int64_t kCostNsPerByte = 4;
  constexpr int64_t kAdvanceNs = kSecondNs / 4;
  if (!file.mapping) co_return;
  // With no block at all, tar and cp take a file for one hole, and do not look.
  if (UnmapsOf(file).Count() == file.mapping.unmaps_seen_ && file.inode.backed_pages != 0) {
    const int64_t paid_ns = std::max(stat_scans_paid_ns_, parts_.now_ns) +
                            static_cast<int64_t>(file.mapping->memory_bytes()) * kCostNsPerByte;
    if (paid_ns > parts_.now_ns + kAdvanceNs) co_return;
    stat_scans_paid_ns_ = paid_ns;
  }
  (void)co_await Scan(file);
}

void Mappings::Review(bool scan_all, TaskGroup& group) {
  std::vector<FileUse> files = parts_.files.Select(
      [](const File& file) { return file.mapping && !file.mapping.lock_.locked(); });
  if (files.empty()) return;
  for (const FileUse& file : files) file->mapping.wanted_ = false;
  parts_.clients->ForEachHeld([this](NodeId node, bool mapped) {
    if (!mapped || parts_.view.sharding().OwnerOf(node.inode) != owner_) return;
    if (File* file = parts_.files.Find(node)) file->mapping.wanted_ = true;
  });
  for (FileUse& file : files) {
    if (scan_all || !file->mapping.wanted_) group.Spawn(ReviewOne(std::move(file)));
  }
}

}  // namespace evfs::fs
