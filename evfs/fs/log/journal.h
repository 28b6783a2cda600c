#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "evfs/base/counters.h"
#include "evfs/base/cpu.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/sync.h"
#include "evfs/fs/log/checkpoint.h"
#include "evfs/fs/log/records.h"

namespace evfs::fs {

// Makes records durable, in order. Those appended between two suspensions are atomic together.
//
// A commit is one segment and one flush, shared by all who wait. One that does not fit becomes a
// checkpoint instead. That takes along the data that only the journal held, so it waits for no
// write-back, and nobody ever waits for room. First poller only.
class Journal {
 public:
  // The state that the records describe.
  class Source {
   public:
    virtual uint64_t SnapshotBytes() const = 0;
    // The pages that only the journal holds, after a snapshot if that is wanted. They agree with
    // the records that have been appended when it ends.
    virtual Task<std::string> Collect(bool with_snapshot) = 0;
    virtual void NoteJournalFailure(const Status& failure) = 0;

   protected:
    ~Source() = default;
  };

  // Counts changes. Everything up to a mark becomes durable before anything after it.
  using Mark = uint64_t;

  // Changes wait for a commit beyond this, which bounds what records take while the device is slow.
  static constexpr size_t kMaxPendingBytes = 4 * kMiB;

  Journal(BlobStore& store, Source& source, Counters& counters)
      : store_(store), source_(source), counters_(counters) {}

  // `replayed` is what the journal's segments held, less the DataRecords. The first commit is a
  // checkpoint, and must wait until their data is back in its place.
  void Start(const LogLocation& location, std::optional<std::string> replayed);
  const LogLocation& location() const { return location_; }

  template <typename Body>
  void Append(const Body& body, std::string_view tail = {}) {
    const size_t start = pending_.size();
    AppendRecord(pending_, body, tail);
    if constexpr (!std::is_same_v<Body, DataRecord>) since_checkpoint_.append(pending_, start);
    ++appended_;
    // Or else the next atomic operation would wait for memory.
    constexpr size_t kAheadBytes = 8 * kCacheLineBytes;
    for (const std::string* records : {&pending_, &since_checkpoint_}) {
      const size_t ahead = std::min(records->size() + kAheadBytes, records->capacity());
      PrefetchForWrite(records->data() + ahead);
    }
  }
  // A write of file data has finished. The next commit flushes it.
  void NoteDataWritten() {
    data_unflushed_ = true;
    ++appended_;
  }
  // A record was appended that must not become durable before the data written so far.
  void NoteDataExposed() { data_exposed_ = true; }

  Mark appended() const { return appended_; }
  Mark durable() const { return durable_; }
  bool committing() const { return committing_; }
  size_t pending_bytes() const { return pending_.size(); }
  // Once a commit has failed, all do.
  const Status& failure() const { return failure_; }

  Task<Status> CommitTo(Mark mark);
  Task<Status> Commit() { return CommitTo(appended_); }
  // Leaves the journal empty. With `from_scratch`, the checkpoint is a new snapshot.
  Task<Status> Checkpoint(bool from_scratch = false);
  bool empty() const { return next_page_ == kAnchorPages && appended_ == durable_; }
  // Or since the start, if that came later.
  bool changed_since_snapshot() const { return appended_ != snapshot_mark_; }
  // Whether so much has been deleted that a new snapshot would give clusters back.
  bool checkpoint_oversized() const;

  // How many pages may have data that only the journal holds.
  uint32_t max_journalled_pages() const { return location_.journal_pages / 4; }
  // The clusters that the journal and checkpoints can come to need, if a snapshot is this large.
  uint64_t ClustersNeeded(uint64_t snapshot_bytes) const;

 private:
  Task<Status> WriteSegment();
  Task<Status> WriteCheckpoint();
  uint64_t MaxSnapshotBlobBytes(uint64_t snapshot_bytes) const;
  uint64_t MaxCheckpointBytes(uint64_t snapshot_bytes) const;

  BlobStore& store_;
  Source& source_;
  Counters& counters_;
  LogLocation location_;
  uint32_t next_page_ = kAnchorPages;
  std::string pending_;
  std::string since_checkpoint_;
  PageBuffer segment_;
  Mark appended_ = 0;
  Mark durable_ = 0;
  // What the commit in flight will make durable.
  Mark reach_ = 0;
  Mark snapshot_mark_ = 0;
  bool data_unflushed_ = false;
  bool data_exposed_ = false;
  bool checkpoint_wanted_ = false;
  bool snapshot_wanted_ = false;
  bool committing_ = false;
  WaitQueue committed_;
  Status failure_;
};

}  // namespace evfs::fs
