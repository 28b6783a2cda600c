#include "evfs/fs/maps/mappings.h"

#include <algorithm>

namespace evfs::fs {
namespace {

// Other events run between steps.
constexpr uint64_t kStepBytes = 256 * kKiB;
// How many reviews a Mapping outlasts its programs, unless there are too many: each has a
// descriptor.
constexpr uint32_t kMaxIdleReviews = 60;
constexpr size_t kMaxIdleMappings = 256;

}  // namespace

uint64_t Mappings::MeasureMemory() const {
  uint64_t bytes = 0;
  for (const File* file : parts_.files.active()) {
    if (file->mapping) bytes += file->mapping->memory_bytes();
  }
  return bytes - std::min(bytes, parts_.pages.borrowed() * kPageBytes);
}

bool Mappings::any_stores() const {
  return std::ranges::any_of(parts_.files.active(), [](const File* file) {
    return file->mapping && file->mapping->stores().any();
  });
}

// Passes over clusters that have no space, and so no data: a sparse file may have millions.
uint64_t Mappings::SkipHoles(const File& file, uint64_t offset_bytes) {
  if (offset_bytes >= file.inode.size_bytes) return UINT64_MAX;
  const std::optional<uint32_t> next =
      parts_.layouts[file.number].NextCluster(offset_bytes / kClusterBytes);
  return next ? std::max(offset_bytes, *next * kClusterBytes) : UINT64_MAX;
}

Task<Status> Mappings::FillWhole(File& file, Range range) {
  Mapping& mapping = *file.mapping;
  uint64_t data_bytes = 0;
  for (const Range& part :
       mapping.present().Missing(Intersection(range, {0, file.inode.size_bytes}))) {
    data_bytes += part.size();
  }
  data_bytes = std::min(data_bytes, file.inode.backed_pages * kPageBytes);
  CO_TRY(co_await parts_.memory.Ask(
      [data_bytes](MappedMemory& memory) { return memory.Claim(data_bytes); }));

  Status filled;
  const PageSink fill = [&](uint64_t offset_bytes, std::span<const std::byte> bytes) {
    if (filled.ok()) filled = mapping.Fill(offset_bytes, bytes, /*paged=*/false);
  };
  for (const Range& part : mapping.present().Within(range)) mapping.KeepWhole(part);
  for (Range left : mapping.present().Missing(range)) {
    while (left.begin < left.end) {
      const uint64_t data = std::min(SkipHoles(file, left.begin), left.end);
      if (data == left.begin) {
        const Range step{data, std::min(left.end, data + kStepBytes)};
        CO_TRY_ASSIGN(const uint64_t end, co_await parts_.reads.ReadPages(file, step, fill));
        CO_TRY(filled);
        mapping.KeepWhole({step.begin, RoundUp(end, kPageBytes)});
        left.begin = RoundUp(end, kPageBytes);
        if (left.begin < left.end) co_await parts_.clients->AwaitRound();
      } else {
        mapping.KeepWhole({left.begin, data});
        left.begin = data;
      }
    }
  }
  co_return Status();
}

Task<Status> Mappings::Create(File& file) {
  const Mutex::Guard turn = co_await file.chain.Turn();
  co_await file.gate.Await(TransferGate::kNoDirectWrites);
  CO_TRY_ASSIGN(file.mapping.memfd_,
                Mapping::Create(file.id(), file.inode.size_bytes, parts_.pages));
  parts_.stores.NoteNewMapping(file);
  co_return Status();
}

Task<Status> Mappings::Map(File& file, Range range, uint32_t flags) {
  if (range.begin >= range.end || range.end > shm::kMaxFileBytes) co_return Status(EINVAL);
  range = {RoundDown(range.begin, kPageBytes), RoundUp(range.end, kPageBytes)};
  const bool whole = (flags & shm::kCallPaged) == 0;
  file.mapping.wanted_ = true;
  const FileMapping::Use use(file.mapping);
  const Mutex::Guard held = co_await file.mapping.lock_.Lock();
  if (!file.mapping || (whole && !file.mapping->whole())) {
    if (!file.mapping) CO_TRY(co_await Create(file));
    if (whole) file.mapping->BeginWhole();
    file.ShowMapping();
    // Writes that did not know of this must be in it before anyone can look.
    parts_.view.BumpWriterEpoch();
    co_await parts_.clients->AwaitRound();
  }
  if ((flags & shm::kCallWritable) != 0) {
    file.mapping->stores().AddUnwatched(range);
    file.ShowMapping();
  }
  if (!whole) co_return Status();
  co_await file.chain.Drain();
  co_return co_await FillWhole(file, range);
}

void Mappings::EndSession(uint64_t session) {
  for (File* file : parts_.files.active()) {
    if (file->mapping) file->mapping->stores().Unwatch(session, kEverything, {}, -1);
  }
}

void Mappings::Suspect(shm::NodeId node, Range range) {
  File* const file = parts_.files.Find(node);
  if (file == nullptr || !file->mapping || range.begin >= range.end ||
      range.end > shm::kMaxFileBytes) {
    return;
  }
  range = {RoundDown(range.begin, kPageBytes), RoundUp(range.end, kPageBytes)};
  file->mapping->stores().suspects().Add(range);
  file->ShowMapping();
}

bool Mappings::IsMapped(const File& file) const {
  bool found = false;
  parts_.clients->ForEachHeld(
      [&](NodeId node, bool mapped) { found |= mapped && node == file.id(); });
  return found;
}

Task<Status> Mappings::ReviewOne(FileUse file, bool may_stay) {
  const Mutex::Guard held = co_await file->mapping.lock_.Lock();
  // A program that maps it from here on says first that it may store.
  if (!file->mapping.wanted_) file->mapping->stores().ForgetWriters();
  const bool had_stores = file->mapping->stores().any();
  const Status status = co_await parts_.stores.Scan(*file);
  if (had_stores) parts_.write_back.Start(*file);
  // After a failure the mapping alone has the stores, until there is room for them.
  if (file->mapping.wanted_ || may_stay || (!status.ok() && parts_.journal.failure().ok())) {
    co_return status;
  }
  const Mutex::Guard turn = co_await file->chain.Turn();
  parts_.view.BumpMappingEpoch(file->number);
  if (file->mapping.wanted_ || file->mapping.users_ != 0 || IsMapped(*file)) co_return status;
  std::exchange(file->mapping.memfd_, nullptr)->Discard();
  file->ShowMapping();
  // Writers stop minding it.
  parts_.view.BumpWriterEpoch();
  co_return status;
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
  size_t idle = 0;
  for (FileUse& file : files) {
    FileMapping& mapping = file->mapping;
    mapping.idle_reviews_ = mapping.wanted_ ? 0 : mapping.idle_reviews_ + 1;
    // Writes cost more while it is there.
    const bool changed = mapping->TakeChanged();
    const bool may_stay =
        mapping.wanted_ || (!changed && !mapping->whole() &&
                            mapping.idle_reviews_ < kMaxIdleReviews && ++idle <= kMaxIdleMappings);
    if (!may_stay || (mapping->stores().any() && (scan_all || !mapping.wanted_))) {
      group.Spawn(ReviewOne(std::move(file), may_stay));
    }
  }
}

}  // namespace evfs::fs
