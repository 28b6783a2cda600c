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
  const Layout::Need need = volume.LayoutOf(file.number).NeedFor(page, page + 1);
  if (need.head_pages + need.clusters != 0 && !volume.space.Fits(need, Space::Claim::kAllowance)) {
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
    shard.layouts.edit(number)->Compact();
    inode.backed_prefix_pages = layout.backed_prefix_pages();
  }
}

Task<Status> FinishWhatWasCut(Loaded& loaded, bool from_scratch) {
  Volume& volume = *loaded.volume;
  // After a kill, what was read may not be durable yet, and space is about to be reused on its
  // word.
  CO_TRY(co_await volume.store.Flush());
  if (!from_scratch) {
    for (const uint32_t copy : loaded.log.stale_anchors) {
      CO_TRY(co_await WriteAnchor(volume.store, loaded.log.location, copy));
    }
  }
  volume.journal.Start(loaded.log.location, std::move(loaded.log.replayed));
  volume.metadata.Start();
  for (const auto& shard : volume.shards)
    shard->journal.Start(volume.journal.max_journalled_pages());
  for (const BlobInfo& blob : loaded.strays) CO_TRY(co_await volume.store.Delete(blob.id));

  CO_TRY(co_await RestoreData(volume, loaded.data));
  TidyInodes(volume);
  volume.reclaimer.ReapOrphans();
  if (from_scratch) CO_TRY(co_await volume.journal.Checkpoint(true));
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
  std::ignore =
      co_await AskEach(volume.shards, [stop](Shard& shard) { return EndShardWork(shard, stop); });
  co_await volume.background.WaitForFewerThan(1);
}

Task<Status> Quiesce(Volume& volume) {
  const Status scanned = co_await AskEach(volume.shards, &ScanMappings);
  const Status synced = co_await SyncVolume(volume);
  CO_TRY(co_await volume.reclaimer.Reclaim());
  const bool snapshot = volume.journal.changed_since_snapshot() &&
                        volume.metadata.SnapshotBytes() <= kQuickSnapshotBytes;
  if (snapshot || !volume.journal.empty()) CO_TRY(co_await volume.journal.Checkpoint(snapshot));
  co_return synced.ok() ? scanned : synced;
}

}  // namespace

Task<Status> CreateJournal(BlobStore& store, LogLocation& location) {
  const uint64_t clusters = JournalClustersFor(store.total_clusters());
  const Label label{.kind = BlobKind::kJournal};
  CO_TRY_ASSIGN(location.journal, co_await store.Create(label.Encode(), clusters));
  location.journal_pages = clusters * kClusterPages;
  // Under an image file, a first write to a block also costs the host a metadata update.
  const PageBuffer zeroes(kClusterBytes);
  const iovec buffer = zeroes.as_iovec();
  for (uint64_t cluster = 0; cluster < clusters; ++cluster) {
    CO_TRY(co_await store.Write(location.journal, cluster * kClusterBytes, std::span(&buffer, 1)));
  }
  co_return Status();
}

Task<Status> CreateSuperBlob(BlobStore& store, uint64_t volume_id) {
  const Label label{BlobKind::kSuper, kFormatVersion, volume_id};
  CO_TRY_ASSIGN(const BlobId id, co_await store.Create(label.Encode(), 0));
  co_return co_await store.SetSuperBlob(id);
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
  CO_TRY(co_await ReplaceCheckpoint(store, location, snapshot));
  co_return co_await CreateSuperBlob(store, wanted.volume_id);
}

Task<Status> Recover(Loaded& loaded, bool from_scratch) {
  const Status status = co_await FinishWhatWasCut(loaded, from_scratch);
  for (const auto& shard : loaded.volume->shards) co_await shard->background.WaitForFewerThan(1);
  co_return status;
}

Task<Result<std::unique_ptr<Volume>>> Mount(BlobStore& store, VolumeOptions options) {
  Damage damage(Damage::Policy::kRefuse);
  const Progress silent;
  CO_TRY_ASSIGN(Loaded loaded, co_await Load(store, options, damage, silent));
  CO_TRY(co_await Recover(loaded, false));
  co_return std::move(loaded.volume);
}

Task<Status> Unmount(Volume& volume) {
  co_await EndBackgroundWork(volume, &UpkeepTimer::Cancel);
  const Status status = co_await Quiesce(volume);
  co_await EndBackgroundWork(volume, &UpkeepTimer::StopTicks);
  co_return status;
}

}  // namespace evfs::fs
