// The part of Journal that replaces the checkpoint.

#include "evfs/fs/log/journal.h"

namespace evfs::fs {
namespace {

// A commit's flush may have to wait for one of these.
constexpr size_t kPieceBytes = 480 * kKiB;
// In an attempt after the first, changes wait, so few records follow the snapshot.
constexpr int kAttempts = 8;

}  // namespace

void Journal::KeepForSnapshot(std::string_view record) {
  if (since_snapshot_->empty() || since_snapshot_->back().size() >= kPieceBytes) {
    since_snapshot_->emplace_back();
  }
  since_snapshot_->back() += record;
}

Task<Result<bool>> Journal::AppendToNext(std::string_view records, bool regardless) {
  const uint64_t clusters = CheckpointClustersWith(next_, records);
  if (clusters > next_.checkpoint_clusters) {
    if (!regardless && !HasRoom(0, clusters)) co_return false;
    const uint64_t usual = MaxSnapshotBlobBytes(parts_.source.SnapshotBytes()) / kClusterBytes;
    CO_TRY(co_await ResizeCheckpoint(parts_.store, next_,
                                     std::max(clusters, HasRoom(0, usual) ? usual : 0)));
  }
  CO_TRY(co_await AppendToCheckpoint(parts_.store, next_, records));
  CO_TRY(co_await parts_.store.Flush());
  co_return true;
}

// It is a commit.
Task<Result<bool>> Journal::SwitchToNext(bool regardless) {
  const std::string journalled = co_await parts_.source.CollectJournalled();
  std::string records;
  for (const std::string& piece : *since_snapshot_) records += piece;
  records += journalled;
  if (!regardless && !HasRoom(0, CheckpointClustersWith(next_, records))) co_return false;
  since_snapshot_.reset();
  BeginEpoch();
  CO_TRY(co_await AppendToCheckpoint(parts_.store, next_, records));
  next_.epoch = location_.epoch;
  CO_TRY(co_await StartEpoch(parts_.store, next_));
  next_.journal_pages = location_.journal_pages;
  std::swap(location_, next_);
  awaits_snapshot_ = lacks_parity_ = false;
  ++parts_.counters.snapshots;
  co_return true;
}

Task<Result<bool>> Journal::TrySnapshot(bool regardless) {
  next_.anchor.checkpoint_pages = 0;
  since_snapshot_.emplace();
  parts_.source.BeginSnapshot();
  const Mark begun = appended_;
  std::string records;
  for (bool more = true; more || since_snapshot_->size() > 1;) {
    if (more) {
      more = co_await parts_.source.ContinueSnapshot(records);
      if (more && records.size() < kPieceBytes) {
        co_await LaterTurn();
        continue;
      }
    } else {
      records = std::move(since_snapshot_->front());
      since_snapshot_->pop_front();
    }
    CO_TRY_ASSIGN(const bool appended, co_await AppendToNext(records, regardless));
    if (!appended) co_return false;
    records.clear();
    co_await LaterTurn();
  }
  CO_TRY(co_await ResizeCheckpoint(parts_.store, next_, CheckpointClustersWith(next_, {})));
  while (committing_) co_await committed_.Wait();
  CO_TRY(failure_);
  committing_ = true;
  const Result<bool> switched = co_await SwitchToNext(regardless);
  if (switched.ok() && *switched) snapshot_mark_ = begun;
  EndCommit(switched);
  co_return switched;
}

Task<Status> Journal::WriteSnapshot() {
  // A commit may find no room while the old checkpoint is being deleted.
  do {
    next_ = location_;
    next_.anchor = {location_.anchor.checkpoint_number + 1, 0};
    next_.checkpoint_clusters = 0;
    Result<bool> written = false;
    for (int attempt = 1; written.ok() && !*written; ++attempt) {
      awaits_snapshot_ |= attempt > 1;
      written = co_await TrySnapshot(attempt == kAttempts);
    }
    Status status = written.status();
    if (status.ok()) status = co_await ResizeCheckpoint(parts_.store, next_, 0);
    if (status.ok()) continue;
    since_snapshot_.reset();
    while (committing_) co_await committed_.Wait();
    EndCommit(status);
  } while (awaits_snapshot_ && failure_.ok());
  co_return Status();
}

void Journal::StartSnapshot() {
  if (snapshots_.size() == 0 && failure_.ok()) snapshots_.Spawn(WriteSnapshot());
}

Task<Status> Journal::Snapshot() {
  co_await AwaitSnapshot();
  awaits_snapshot_ = true;
  StartSnapshot();
  co_await AwaitSnapshot();
  co_return failure_;
}

// Halfway to the most that it may take, so that there is room to go on meanwhile.
void Journal::ShedIfDue() {
  just_extended_ = false;
  const uint64_t snapshot_bytes = parts_.source.SnapshotBytes();
  const uint64_t due_bytes = MaxSnapshotBlobBytes(snapshot_bytes) + snapshot_bytes / 2;
  if (lacks_parity_ || location_.anchor.checkpoint_pages * kPageBytes > due_bytes) StartSnapshot();
}

Task<Status> Journal::ShedOldRecords() {
  co_await AwaitSnapshot();
  const uint64_t most = DivideUp(MaxCheckpointBytes(parts_.source.SnapshotBytes()), kClusterBytes);
  if (location_.checkpoint_clusters > most) StartSnapshot();
  co_await AwaitSnapshot();
  co_return failure_;
}

}  // namespace evfs::fs
