#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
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
// write-back. Once the checkpoint has many old records, a new one is written in the background, and
// commits wait for that only if there is no room for both to grow. First poller only.
class Journal {
 public:
  // The state that the records describe.
  class Source {
   public:
    virtual uint64_t SnapshotBytes() const = 0;
    // The pages that only the journal holds. They agree with the records that have been appended
    // when it ends.
    virtual Task<std::string> CollectJournalled() = 0;
    // Starts a snapshot, in place of any other. It is right once it is followed by all records from
    // now until after its last slice.
    virtual void BeginSnapshot() = 0;
    // Appends a slice of it, and gives whether there is more.
    virtual Task<bool> ContinueSnapshot(std::string& records) = 0;
    virtual void NoteJournalFailure(const Status& failure) = 0;

   protected:
    ~Source() = default;
  };

  // Counts changes. Everything up to a mark becomes durable before anything after it.
  using Mark = uint64_t;

  // Changes wait for a commit beyond this, which bounds what records take while the device is slow.
  static constexpr size_t kMaxPendingBytes = 4 * kMiB;

  // All that it touches.
  struct Parts {
    BlobStore& store;
    Source& source;
    Counters& counters;
    // Whether the volume can spare so many clusters beyond ClustersNeeded(), if `urgent` out of its
    // reserve.
    std::function<bool(uint64_t clusters, bool urgent)> has_room;
  };

  explicit Journal(Parts parts) : parts_(std::move(parts)) {}

  // `replayed` is what the journal's segments held, less the DataRecords. The first commit is a
  // checkpoint, and must wait until their data is back in its place.
  void Start(const LogLocation& location, std::optional<std::string> replayed, bool lacks_parity);
  // Lengthens the journal to what a volume of its size starts with.
  Task<Status> FitToVolume();
  const LogLocation& location() const { return location_; }

  template <typename Body>
  void Append(const Body& body, std::string_view tail = {}) {
    const size_t start = pending_.size();
    AppendRecord(pending_, body, tail);
    if constexpr (!std::is_same_v<Body, DataRecord>) {
      since_checkpoint_.append(pending_, start);
      if (since_snapshot_) [[unlikely]]
        KeepForSnapshot(std::string_view(pending_).substr(start));
    }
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
  // Whether changes should wait for a commit.
  bool crowded() const { return pending_.size() > kMaxPendingBytes || awaits_snapshot_; }
  // Once a commit has failed, all do.
  const Status& failure() const { return failure_; }

  Task<Status> CommitTo(Mark mark);
  Task<Status> Commit() { return CommitTo(appended_); }
  // Leaves the journal empty.
  Task<Status> Checkpoint();
  // The same with a new snapshot, which no commit comes before.
  Task<Status> Snapshot();
  // Starts one in the background, unless one is being written.
  void StartSnapshot();
  // The same, if the checkpoint has many records that are out of date.
  void ShedIfDue();
  bool just_extended() const { return just_extended_; }
  // The same if that would give clusters back, and waits for any that is being written.
  Task<Status> ShedOldRecords();
  Task<> AwaitSnapshot() { return snapshots_.WaitForFewerThan(1); }
  bool empty() const { return next_page_ == kAnchorPages && appended_ == durable_; }
  // Or since the start, if that came later.
  bool changed_since_snapshot() const { return appended_ != snapshot_mark_; }

  // How many pages may have data that only the journal holds.
  uint32_t max_journalled_pages() const { return location_.journal_pages / 4; }
  // The clusters that the journal and checkpoints can come to need, if a snapshot is this large.
  uint64_t ClustersNeeded(uint64_t snapshot_bytes) const;

 private:
  Task<Status> WriteSegment();
  // Each gives false if it has found no room.
  Task<Result<bool>> ExtendCheckpoint();
  Task<Result<bool>> TrySnapshot(bool regardless);
  Task<Result<bool>> AppendToNext(std::string_view records, bool regardless);
  Task<Result<bool>> SwitchToNext(bool regardless);
  Task<Status> WriteSnapshot();

  void KeepForSnapshot(std::string_view record);
  void BeginEpoch();
  void EndCommit(const Result<bool>& written);
  bool HasRoom(uint64_t current_clusters, uint64_t next_clusters) const;
  uint64_t CheckpointBudget(uint64_t snapshot_bytes) const;
  uint64_t MaxSnapshotBlobBytes(uint64_t snapshot_bytes) const;
  uint64_t MaxCheckpointBytes(uint64_t snapshot_bytes) const;

  const Parts parts_;
  LogLocation location_;
  // The checkpoint that is being written, or after that the old one until it is deleted.
  LogLocation next_;
  uint32_t next_page_ = kAnchorPages;
  // Those that the journal is about to get.
  uint64_t added_clusters_ = 0;
  std::string pending_;
  std::string since_checkpoint_;
  // While a snapshot is being written: the records that must follow it, in pieces.
  std::optional<std::deque<std::string>> since_snapshot_;
  TaskGroup snapshots_;
  PageBuffer segment_;
  Mark appended_ = 0;
  Mark durable_ = 0;
  // What the commit in flight will make durable.
  Mark reach_ = 0;
  Mark snapshot_mark_ = 0;
  bool data_unflushed_ = false;
  bool data_exposed_ = false;
  bool checkpoint_wanted_ = false;
  bool awaits_snapshot_ = false;
  bool lacks_parity_ = false;
  bool just_extended_ = false;
  bool committing_ = false;
  WaitQueue committed_;
  Status failure_;
};

}  // namespace evfs::fs
