#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "evfs/base/messages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/log/journal.h"
#include "evfs/fs/log/metadata.h"
#include "evfs/fs/names/tree.h"

namespace evfs::fs {

// A shard's way to the journal. Its records get there in order, and those that are appended between
// two suspensions are atomic together. None wakes the first poller.
class JournalLink {
 public:
  // All that it touches.
  struct Parts {
    OnFirstPoller<Journal> journal;
    OnFirstPoller<Metadata> metadata;
    OnFirstPoller<Tree> tree;
    TaskGroup& background;
  };

  JournalLink(const Parts& parts, uint32_t shards) : parts_(parts), shards_(shards) {}

  // With Journal::max_journalled_pages(), which the shards share.
  void Start(uint32_t all_journalled_pages) {
    max_journalled_pages_ = all_journalled_pages / shards_;
  }
  uint32_t max_journalled_pages() const { return max_journalled_pages_; }

  template <typename Body>
  void Append(const Body& body) {
    CountRecord(sizeof(body));
    parts_.journal.TellLater([body](Journal& journal) { journal.Append(body); });
  }
  void Append(const DataRecord& record, std::string_view bytes);
  // The same for a record that must not become durable before the data written so far.
  template <typename Body>
  void AppendAfterData(const Body& body) {
    CountRecord(sizeof(body));
    parts_.journal.TellLater([body](Journal& journal) {
      journal.Append(body);
      journal.NoteDataExposed();
    });
  }
  // A write of file data has finished. The next commit after any other call here flushes it.
  void NoteDataWritten() { data_written_ = true; }

  static void NoteNewTimes(File& file) { file.logged.times_changed_ = true; }
  // Logs the file's attributes if they have changed. All its data below `size_bytes` must be in the
  // journal or have been written.
  void LogSize(File& file, uint64_t size_bytes);
  void NoteSynced(const File& file);

  // All that has been appended must be durable before the file's next write to the device, which
  // may reuse a place that was cut.
  void SetBarrier(File& file) { file.logged.barrier_ = ++barriers_; }
  bool IsPastBarrier(const File& file) const { return file.logged.barrier_ <= barriers_passed_; }
  Task<Status> PassBarrier(const File& file) {
    return IsPastBarrier(file) ? Finished(failure_) : Commit();
  }

  // Ends once the journal has all that was appended, so that later changes of names follow it.
  Task<Status> AwaitAppended() {
    return parts_.journal.Ask([](Journal& /*journal*/) { return Finished(Status()); });
  }
  Task<Status> Commit();
  // Waits until a change may be appended.
  Task<Status> AdmitChange();
  // Twice a second.
  void Tick();

  // Once a commit has failed, all do.
  const Status& failure() const { return failure_; }
  void NoteFailure(const Status& failure) { failure_ = failure; }

 private:
  void SendDataWritten();
  void CountRecord(size_t bytes) {
    SendDataWritten();
    uncommitted_bytes_ += bytes;
  }

  const Parts parts_;
  const uint32_t shards_;
  uint32_t max_journalled_pages_ = 0;
  // The journal has yet to hear of it. Overwrites are many, and need no record.
  bool data_written_ = false;
  uint64_t barriers_ = 0;
  uint64_t barriers_passed_ = 0;
  // Since the last commit that this shard asked for.
  uint64_t uncommitted_bytes_ = 0;
  Status failure_;
};

}  // namespace evfs::fs
