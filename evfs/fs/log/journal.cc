#include "evfs/fs/log/journal.h"

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/fs/log/segments.h"

namespace evfs::fs {
namespace {

// Bounds the time for which a checkpoint holds up an fsync.
constexpr size_t kMaxIncrementBytes = kMiB;

}  // namespace

void Journal::Start(const LogLocation& location, std::optional<std::string> replayed,
                    bool lacks_parity) {
  location_ = location;
  lacks_parity_ = lacks_parity;
  // A new epoch, so that no write of ours can complete a segment that a power cut left torn.
  checkpoint_wanted_ = true;
  if (!replayed) return;
  since_checkpoint_ = std::move(*replayed);
  ++appended_;
}

Task<Status> Journal::FitToVolume() {
  const uint64_t before = location_.journal_pages / kClusterPages;
  const uint64_t clusters = JournalClustersFor(parts_.store.total_clusters());
  // Its pages need room in both checkpoints too.
  if (clusters <= before || !parts_.has_room(2 * (clusters - before) + 2, false))
    co_return Status();
  added_clusters_ = clusters - before;
  CO_TRY(co_await parts_.store.Resize(location_.journal, clusters));
  CO_TRY(co_await EraseJournal(parts_.store, location_.journal, {before, clusters}));
  location_.journal_pages += std::exchange(added_clusters_, 0) * kClusterPages;
  co_return Status();
}

uint64_t Journal::MaxSnapshotBlobBytes(uint64_t snapshot_bytes) const {
  constexpr uint64_t kPageRecordBytes = sizeof(RecordHeader) + sizeof(DataRecord) + kPageBytes;
  return CheckpointBytesFor(snapshot_bytes + max_journalled_pages() * kPageRecordBytes);
}

uint64_t Journal::MaxCheckpointBytes(uint64_t snapshot_bytes) const {
  return MaxSnapshotBlobBytes(snapshot_bytes) + snapshot_bytes;
}

// The current one may keep what it has, or grow to the most, and a new snapshot fits beside it.
uint64_t Journal::CheckpointBudget(uint64_t snapshot_bytes) const {
  const uint64_t current = DivideUp(MaxCheckpointBytes(snapshot_bytes), kClusterBytes);
  const uint64_t next = DivideUp(MaxSnapshotBlobBytes(snapshot_bytes), kClusterBytes);
  return std::max(std::max(current, location_.checkpoint_clusters) + next,
                  location_.checkpoint_clusters + next_.checkpoint_clusters);
}

uint64_t Journal::ClustersNeeded(uint64_t snapshot_bytes) const {
  return location_.journal_pages / kClusterPages + added_clusters_ +
         CheckpointBudget(snapshot_bytes);
}

bool Journal::HasRoom(uint64_t current_clusters, uint64_t next_clusters) const {
  const uint64_t snapshot_bytes = parts_.source.SnapshotBytes();
  const uint64_t budget = CheckpointBudget(snapshot_bytes);
  const uint64_t needed = std::max(current_clusters, location_.checkpoint_clusters) +
                          std::max({next_clusters, next_.checkpoint_clusters,
                                    DivideUp(MaxSnapshotBlobBytes(snapshot_bytes), kClusterBytes)});
  return needed <= budget || parts_.has_room(needed - budget, awaits_snapshot_);
}

Task<Status> Journal::WriteSegment() {
  reach_ = appended_;
  const bool with_data = std::exchange(data_unflushed_, false);
  const bool flush_first = std::exchange(data_exposed_, false) && with_data;
  if (!pending_.empty()) {
    const uint32_t pages = SegmentPages(pending_.size());
    if (segment_.size() < pages * kPageBytes) segment_ = PageBuffer(pages * kPageBytes);
    const SegmentHeader header{.kind = SegmentKind::kJournal,
                               .volume_id = location_.volume_id,
                               .epoch = location_.epoch,
                               .page = std::exchange(next_page_, next_page_ + pages)};
    EncodeSegment(header, pending_, segment_.data());
    pending_.clear();

    if (flush_first)
      CO_TRY(co_await parts_.store.Flush());  // Data before the record that exposes it.
    const iovec segment{segment_.data(), pages * kPageBytes};
    const uint64_t offset_bytes = header.page * kPageBytes;
    if (flush_first || !with_data) {
      co_return co_await parts_.store.WriteDurably(location_.journal, offset_bytes,
                                                   std::span(&segment, 1));
    }
    CO_TRY(co_await parts_.store.Write(location_.journal, offset_bytes, std::span(&segment, 1)));
  }
  co_return co_await parts_.store.Flush();
}

// All that has been appended is in the checkpoint that is about to count.
void Journal::BeginEpoch() {
  reach_ = appended_;
  since_checkpoint_ = std::string();
  pending_.clear();
  next_page_ = kAnchorPages;
  data_unflushed_ = data_exposed_ = checkpoint_wanted_ = false;
  ++parts_.counters.checkpoints;
}

Task<Result<bool>> Journal::ExtendCheckpoint() {
  std::string records = co_await parts_.source.CollectJournalled();
  records.insert(0, since_checkpoint_);
  if (!HasRoom(CheckpointClustersWith(location_, records), 0)) co_return false;
  BeginEpoch();
  CO_TRY(co_await AppendToCheckpoint(parts_.store, location_, records));
  CO_TRY(co_await StartEpoch(parts_.store, location_));
  just_extended_ = true;
  co_return true;
}

void Journal::EndCommit(const Result<bool>& written) {
  if (!written.ok() && failure_.ok()) {
    // What a failed flush left on the device cannot be known, so nothing may be built on it.
    failure_ = Fail(EIO,
                    "cannot write the journal: {}; the volume takes no more changes until "
                    "its engine is restarted",
                    written.status().message());
    LogLine(failure_.message());
    parts_.source.NoteJournalFailure(failure_);
  } else if (written.ok() && *written) {
    durable_ = reach_;
    ++parts_.counters.commits;
  }
  committing_ = false;
  committed_.WakeAll();
}

Task<Status> Journal::CommitTo(Mark mark) {
  while (durable_ < mark && failure_.ok()) {
    if (awaits_snapshot_) StartSnapshot();
    if (durable_ >= mark || !failure_.ok()) break;
    if (committing_ || awaits_snapshot_) {
      co_await committed_.Wait();
      continue;
    }
    committing_ = true;
    const uint64_t pages = SegmentPages(pending_.size());
    const bool fits = pages * kPageBytes <= kMaxSegmentBytes &&
                      next_page_ + pages <= location_.journal_pages &&
                      since_checkpoint_.size() <= kMaxIncrementBytes;
    if (fits && !checkpoint_wanted_) {
      const Status written = co_await WriteSegment();
      EndCommit(written.ok() ? Result<bool>(true) : written);
    } else {
      const Result<bool> extended = co_await ExtendCheckpoint();
      awaits_snapshot_ |= extended.ok() && !*extended;
      EndCommit(extended);
    }
  }
  co_return failure_;
}

Task<Status> Journal::Checkpoint() {
  checkpoint_wanted_ = true;
  return CommitTo(++appended_);
}

}  // namespace evfs::fs
