#include "evfs/fs/log/journal.h"

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/fs/log/segments.h"

namespace evfs::fs {
namespace {

// Bounds the time for which a checkpoint holds up an fsync.
constexpr size_t kMaxIncrementBytes = 2 * kMiB;

}  // namespace

void Journal::Start(const LogLocation& location, std::optional<std::string> replayed) {
  location_ = location;
  // A new epoch, so that no write of ours can complete a segment that a power cut left torn.
  checkpoint_wanted_ = true;
  if (!replayed) return;
  since_checkpoint_ = std::move(*replayed);
  ++appended_;
}

bool Journal::checkpoint_oversized() const {
  return !committing_ && location_.checkpoint_clusters >
                             DivideUp(MaxCheckpointBytes(source_.SnapshotBytes()), kClusterBytes);
}

uint64_t Journal::MaxSnapshotBlobBytes(uint64_t snapshot_bytes) const {
  constexpr uint64_t kPageRecordBytes = sizeof(RecordHeader) + sizeof(DataRecord) + kPageBytes;
  return CheckpointBytesFor(snapshot_bytes + max_journalled_pages() * kPageRecordBytes);
}

// Past this, a new snapshot is cheaper than what it saves at the next mount.
uint64_t Journal::MaxCheckpointBytes(uint64_t snapshot_bytes) const {
  return MaxSnapshotBlobBytes(snapshot_bytes) + snapshot_bytes;
}

uint64_t Journal::ClustersNeeded(uint64_t snapshot_bytes) const {
  const uint64_t current = DivideUp(MaxCheckpointBytes(snapshot_bytes), kClusterBytes);
  const uint64_t next = DivideUp(MaxSnapshotBlobBytes(snapshot_bytes), kClusterBytes);
  return location_.journal_pages / kClusterPages +
         std::max(current, location_.checkpoint_clusters) + next;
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

    if (flush_first) CO_TRY(co_await store_.Flush());  // Data before the record that exposes it.
    const iovec segment{segment_.data(), pages * kPageBytes};
    const uint64_t offset_bytes = header.page * kPageBytes;
    if (flush_first || !with_data) {
      co_return co_await store_.WriteDurably(location_.journal, offset_bytes,
                                             std::span(&segment, 1));
    }
    CO_TRY(co_await store_.Write(location_.journal, offset_bytes, std::span(&segment, 1)));
  }
  co_return co_await store_.Flush();
}

Task<Status> Journal::WriteCheckpoint() {
  std::string records;
  bool from_scratch = snapshot_wanted_;
  if (!from_scratch) {
    records = co_await source_.Collect(false);
    records.insert(0, since_checkpoint_);
    const uint64_t extended_bytes =
        location_.anchor.checkpoint_pages * kPageBytes + CheckpointBytesFor(records.size());
    from_scratch = snapshot_wanted_ || extended_bytes > MaxCheckpointBytes(source_.SnapshotBytes());
  }
  if (from_scratch) {
    records = co_await source_.Collect(true);
    snapshot_mark_ = appended_;
  }
  reach_ = appended_;
  since_checkpoint_ = std::string();
  pending_.clear();
  next_page_ = kAnchorPages;
  data_unflushed_ = data_exposed_ = checkpoint_wanted_ = snapshot_wanted_ = false;
  ++counters_.checkpoints;
  if (from_scratch) co_return co_await ReplaceCheckpoint(store_, location_, records);
  co_return co_await ExtendCheckpoint(store_, location_, records);
}

Task<Status> Journal::CommitTo(Mark mark) {
  while (durable_ < mark && failure_.ok()) {
    if (committing_) {
      co_await committed_.Wait();
      continue;
    }
    committing_ = true;
    const uint64_t pages = SegmentPages(pending_.size());
    const bool fits = pages * kPageBytes <= kMaxSegmentBytes &&
                      next_page_ + pages <= location_.journal_pages &&
                      since_checkpoint_.size() <= kMaxIncrementBytes;
    Task<Status> write = fits && !checkpoint_wanted_ ? WriteSegment() : WriteCheckpoint();
    const Status status = co_await write;
    if (status.ok()) {
      durable_ = reach_;
      ++counters_.commits;
    } else {
      // What a failed flush left on the device cannot be known, so nothing may be built on it.
      failure_ = Fail(EIO,
                      "cannot write the journal: {}; the volume takes no more changes until "
                      "its engine is restarted",
                      status.message());
      LogLine(failure_.message());
      source_.NoteJournalFailure(failure_);
    }
    committing_ = false;
    committed_.WakeAll();
  }
  co_return failure_;
}

Task<Status> Journal::Checkpoint(bool from_scratch) {
  checkpoint_wanted_ = true;
  snapshot_wanted_ = snapshot_wanted_ || from_scratch;
  return CommitTo(++appended_);
}

}  // namespace evfs::fs
