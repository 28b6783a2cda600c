#include "evfs/fs/mount.h"

#include <algorithm>

#include "evfs/base/page_buffer.h"
#include "evfs/fs/data/sync.h"

namespace evfs::fs {
namespace {

// An orderly stop leaves a bare snapshot if that takes no time to speak of. What damage to a
// snapshot takes is known exactly, but a lost change could have been to any file.
constexpr uint64_t kQuickSnapshotBytes = 4 * kMiB;

Status BackWithoutReclaiming(Volume& volume, File& file, uint32_t page) {
  if (!volume.LayoutOf(file.number).IsBacked(page) &&
      !volume.space.Fits({.pages = 1}, Space::Claim::kAllowance)) {
    return {ENOSPC, "the journal holds more data than there is room for"};
  }
  Shard& shard = volume.ShardOf(file.number);
  shard.placement.BackUnchecked(file, page, page + 1);
  shard.quota.Report();
  return {};
}

// Nothing may commit meanwhile: a checkpoint would drop the data that is not yet back.
Task<Status> RestoreData(Volume& volume, const Replay::Data& data) {
  for (const auto& [key, pieces] : data) {
    if (volume.tree.inode(key.first).links == 0) continue;
    Shard& shard = volume.ShardOf(key.first);
    const FileUse file(*shard.files.Open(volume.tree.IdOf(key.first)));
    const uint64_t size_bytes = file->inode.size_bytes;
    for (const Replay::Piece& piece : pieces) {
      const uint64_t offset_bytes = key.second * kPageBytes + piece.offset_bytes;
      if (offset_bytes >= size_bytes || piece.bytes.empty()) continue;
      const auto bytes = std::as_bytes(std::span(piece.bytes));
      CO_TRY(BackWithoutReclaiming(volume, *file, key.second));
      if (!shard.cache.HasRoomToDirty(1)) CO_TRY(co_await WriteAllBack(shard));
      Write write{offset_bytes, bytes.first(std::min(bytes.size(), size_bytes - offset_bytes)),
                  kKeepTimes};
      CO_TRY(co_await shard.writes.WriteInTurn(*file, write));
      // So that its write-back revokes the record, which may be one that stays in the checkpoint.
      shard.dirty.NoteInJournal(key.first, key.second);
    }
  }
  co_return co_await AskEach(volume.shards, &WriteAllBack);
}

void TidyInodes(Volume& volume) {
  for (uint32_t number = 1; number < volume.tree.end(); ++number) {
    if (!volume.tree.Exists(number)) continue;
    shm::Inode& inode = volume.tree.inode(number);
    volume.reclaimer.NoteIfOrphan(number);
    if (!S_ISREG(inode.mode)) continue;
    Shard& shard = volume.ShardOf(number);
    const NodeId node = volume.tree.IdOf(number);
    const Layout& layout = shard.layouts[number];
    // These were written, but the size that covers them did not become durable.
    const uint32_t end = DivideUp(inode.size_bytes, kPageBytes);
    if (layout.NextValid(end)) shard.placement.CutPages(*shard.files.Open(node), end, UINT32_MAX);
    // An idle File gets trimmed.
    if (layout.has_slack()) shard.files.Open(node);
    for (auto cluster = layout.NextCluster(1); cluster;
         cluster = layout.NextCluster(*cluster + 1)) {
      shard.placement.NoteIfScattered({number, *cluster});
    }
    shard.layouts.edit(number)->Compact();
    inode.backed_prefix_pages = layout.backed_prefix_pages();
  }
}

Task<Status> FitBlob(Shard& shard, FileUse file) {
  const Mutex::Guard held = co_await file->flush.Lock();
  co_return co_await shard.placement.FitBlob(*file);
}

// A blob may have grown for pages that are still counted by themselves. And format 1 let slots wait
// for their clusters.
Task<Status> FitBlobs(Volume& volume) {
  constexpr size_t kAtOnce = 64;
  TaskGroup resizes;
  for (uint32_t number = 1; number < volume.tree.end(); ++number) {
    const Layout& layout = volume.LayoutOf(number);
    if (layout.blob().value_or(Layout::Blob{}).clusters == layout.slot_end()) continue;
    Shard& shard = volume.ShardOf(number);
    co_await resizes.WaitForFewerThan(kAtOnce);
    resizes.Spawn(FitBlob(shard, FileUse(shard.files.OpenLive(number))));
  }
  co_return co_await resizes.Join();
}

Task<Status> CreateSuperBlob(BlobStore& store, uint64_t volume_id, std::string_view name) {
  const std::optional<BlobId> old = store.super_blob();
  const Label label{BlobKind::kSuper, kFormatVersion, volume_id};
  CO_TRY_ASSIGN(const BlobId id, co_await store.Create(label.Encode().append(name), 0));
  CO_TRY(co_await store.SetSuperBlob(id));
  if (old) CO_TRY(co_await store.Delete(*old));
  co_return Status();
}

Task<Status> MendBadPages(Loaded& loaded) {
  BlobStore& store = loaded.volume->store;
  CO_TRY(co_await store.Mend());
  const PageBuffer page(kPageBytes);
  const iovec buffer = page.as_iovec();
  for (const SegmentReader::MendedPage& mended : loaded.log.mended_pages) {
    std::memcpy(page.data(), mended.bytes.data(), kPageBytes);
    CO_TRY(co_await store.WriteDurably(loaded.log.location.checkpoint, mended.page * kPageBytes,
                                       std::span(&buffer, 1)));
  }
  co_return Status();
}

Task<Status> FinishWhatWasCut(Loaded& loaded, bool from_scratch) {
  Volume& volume = *loaded.volume;
  // After a kill, what was read may not be durable yet, and space is about to be reused on its
  // word.
  CO_TRY(co_await volume.store.Flush());
  CO_TRY(co_await MendBadPages(loaded));
  for (const BlobInfo& blob : loaded.strays) CO_TRY(co_await volume.store.Delete(blob.id));
  // Format 2 reads all that format 1 wrote, so this is the whole migration.
  if (loaded.format_version != kFormatVersion) {
    CO_TRY(co_await CreateSuperBlob(volume.store, loaded.log.location.volume_id, volume.label));
  }
  if (!from_scratch) {
    for (const uint32_t copy : loaded.log.stale_anchors) {
      CO_TRY(co_await WriteAnchor(volume.store, loaded.log.location, copy));
    }
  }
  volume.journal.Start(loaded.log.location, std::move(loaded.log.replayed),
                       loaded.log.lacks_parity);
  volume.metadata.Start();
  for (const auto& shard : volume.shards)
    shard->journal.Start(volume.journal.max_journalled_pages());
  CO_TRY(co_await FitBlobs(volume));
  CO_TRY(co_await RestoreData(volume, loaded.data));
  TidyInodes(volume);
  volume.reclaimer.ReapOrphans();
  if (from_scratch) CO_TRY(co_await volume.journal.Snapshot());
  CO_TRY(co_await volume.journal.Commit());
  co_return co_await volume.releases.ReleaseDurable();
}

Task<Status> ScanMappings(Shard& shard) {
  TaskGroup mappings;
  shard.mappings.Review(true, mappings);
  co_return co_await mappings.Join();
}

Task<Status> EndShardWork(Shard& shard, void (UpkeepTimer::*stop)()) {
  (shard.upkeep.timer().*stop)();
  co_await shard.background.WaitForFewerThan(1);
  co_return Status();
}

// Calls `stop` on every timer, and waits for the work that they have started.
Task<> EndBackgroundWork(Volume& volume, void (UpkeepTimer::*stop)()) {
  (volume.upkeep.timer().*stop)();
  volume.compactor.Stop();
  std::ignore =
      co_await AskEach(volume.shards, [stop](Shard& shard) { return EndShardWork(shard, stop); });
  co_await volume.background.WaitForFewerThan(1);
  co_await volume.journal.AwaitSnapshot();
}

Task<Status> Quiesce(Volume& volume) {
  const Status scanned = co_await AskEach(volume.shards, &ScanMappings);
  const Status synced = co_await SyncVolume(volume);
  const std::function<bool()> enough = [] { return true; };
  CO_TRY(co_await volume.reclaimer.Reclaim(enough));
  if (volume.journal.changed_since_snapshot() &&
      volume.metadata.SnapshotBytes() <= kQuickSnapshotBytes) {
    CO_TRY(co_await volume.journal.Snapshot());
  }
  if (!volume.journal.empty()) CO_TRY(co_await volume.journal.Checkpoint());
  co_return synced.ok() ? scanned : synced;
}

}  // namespace

Task<Status> CreateJournal(BlobStore& store, LogLocation& location) {
  const uint64_t clusters = JournalClustersFor(store.total_clusters());
  const Label label{.kind = BlobKind::kJournal};
  CO_TRY_ASSIGN(location.journal, co_await store.Create(label.Encode(), clusters));
  location.journal_pages = clusters * kClusterPages;
  co_return co_await EraseJournal(store, location.journal, {0, clusters});
}

InodeRecord RootRecord(const NewVolume& wanted) {
  constexpr uint32_t kMode = S_IFDIR | 0755;
  return {shm::kRoot.inode, shm::kRoot.generation, kMode,          wanted.uid,    wanted.gid, 0,
          kDirectoryBytes,  wanted.time_ns,        wanted.time_ns, wanted.time_ns};
}

Task<Status> Format(BlobStore& store, NewVolume wanted) {
  LogLocation location;
  location.volume_id = wanted.volume_id;
  CO_TRY(co_await CreateJournal(store, location));
  std::string snapshot;
  AppendRecord(snapshot, RootRecord(wanted));
  location.anchor.checkpoint_number = 1;
  CO_TRY(co_await AppendToCheckpoint(store, location, snapshot));
  CO_TRY(co_await StartEpoch(store, location));
  co_return co_await CreateSuperBlob(store, wanted.volume_id, wanted.label);
}

Task<Status> Recover(Loaded& loaded, bool from_scratch) {
  const Status status = co_await FinishWhatWasCut(loaded, from_scratch);
  for (const auto& shard : loaded.volume->shards) co_await shard->background.WaitForFewerThan(1);
  co_await loaded.volume->journal.AwaitSnapshot();
  co_return status;
}

Task<Result<std::unique_ptr<Volume>>> Mount(BlobStore& store, VolumeOptions options) {
  Damage damage(Damage::Policy::kRefuse);
  const Progress silent;
  CO_TRY_ASSIGN(Loaded loaded, co_await Load(store, options, damage, silent));
  Volume& volume = *loaded.volume;
  // An orderly stop leaves the journal empty.
  volume.counters.recoveries = loaded.log.journal_end_page > kAnchorPages;
  CO_TRY(co_await Recover(loaded, false));
  if (options.read_only) {
    volume.compactor.Stop();
    for (const auto& shard : volume.shards) shard->upkeep.NeverTidy();
    co_return std::move(loaded.volume);
  }
  for (const std::string& line : store.bad_pages())
    LogAt(LogLevel::kWarning, "{}; check the device", line);
  for (const std::string& line : DescribeMendedPages(loaded.log))
    LogAt(LogLevel::kWarning, "{}; check the device", line);
  if (loaded.format_version != kFormatVersion) {
    LogAt(LogLevel::kInfo, "migrated the volume from format {} to {}", loaded.format_version,
          kFormatVersion);
  }
  co_return std::move(loaded.volume);
}

Task<Status> Grow(Volume& volume, uint64_t device_bytes) {
  CO_TRY(co_await volume.store.Grow(device_bytes));
  volume.gate.Review();
  co_return co_await volume.journal.FitToVolume();
}

Task<Status> Unmount(Volume& volume) {
  co_await EndBackgroundWork(volume, &UpkeepTimer::Cancel);
  const Status status = co_await Quiesce(volume);
  co_await EndBackgroundWork(volume, &UpkeepTimer::StopTicks);
  co_return status;
}

}  // namespace evfs::fs
