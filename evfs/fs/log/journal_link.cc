#include "evfs/fs/log/journal_link.h"

#include <algorithm>

namespace evfs::fs {

void JournalLink::SendDataWritten() {
  if (!std::exchange(data_written_, false)) return;
  parts_.journal.TellLater([](Journal& journal) { journal.NoteDataWritten(); });
}

void JournalLink::Append(const DataRecord& record, std::string_view bytes) {
  CountRecord(sizeof(record) + bytes.size());
  parts_.journal.TellLater(
      [record, copy = std::string(bytes)](Journal& journal) { journal.Append(record, copy); });
}

void JournalLink::LogSize(File& file, uint64_t size_bytes) {
  SendDataWritten();
  if (size_bytes == file.logged.size_bytes_ && !file.logged.times_changed_) return;
  file.logged.size_bytes_ = size_bytes;
  file.logged.times_changed_ = false;
  CountRecord(sizeof(InodeRecord));
  parts_.metadata.TellLater([number = file.number, size_bytes](Metadata& metadata) {
    metadata.LogSize(number, size_bytes);
  });
}

void JournalLink::NoteSynced(const File& file) {
  if (!file.inode.never_synced) return;
  parts_.tree.TellLater([number = file.number](Tree& tree) { tree.SetMayBeSynced(number, true); });
}

Task<Status> JournalLink::Commit() {
  SendDataWritten();
  uncommitted_bytes_ = 0;
  const uint64_t barriers = barriers_;
  const Status status =
      co_await parts_.journal.Ask([](Journal& journal) { return journal.Commit(); });
  if (status.ok()) barriers_passed_ = std::max(barriers_passed_, barriers);
  co_return status;
}

Task<Status> JournalLink::AdmitChange() {
  return uncommitted_bytes_ > Journal::kMaxPendingBytes / shards_ ? Commit() : Finished(failure_);
}

void JournalLink::Tick() {
  SendDataWritten();
  if (barriers_passed_ != barriers_ && failure_.ok()) parts_.background.Spawn(Commit());
}

}  // namespace evfs::fs
