#include "evfs/fs/log/metadata.h"

namespace evfs::fs {

void Metadata::Start() {
  for (uint32_t number = 1; number < tree_.end(); ++number) {
    if (tree_.IsRegular(number)) SetLoggedSize(number, tree_.inode(number).size_bytes);
  }
}

void Metadata::SetLoggedSize(uint32_t number, uint64_t size_bytes) {
  if (number >= logged_sizes_.size()) {
    if (size_bytes == 0) return;
    logged_sizes_.resize(number + 1);
  }
  logged_sizes_[number] = size_bytes;
}

void Metadata::Free(uint32_t number) {
  Change(FreeRecord{number});
  SetLoggedSize(number, 0);
}

InodeRecord Metadata::LoggedInode(uint32_t number) const {
  InodeRecord record = tree_.Describe(number);
  if (S_ISREG(record.mode)) {
    record.size_bytes = number < logged_sizes_.size() ? logged_sizes_[number] : 0;
  }
  return record;
}

void Metadata::LogSize(uint32_t number, uint64_t size_bytes) {
  if (size_bytes > LoggedInode(number).size_bytes) journal_.NoteDataExposed();
  SetLoggedSize(number, size_bytes);
  LogAttributes(number);
}

uint64_t Metadata::SnapshotBytes() const {
  return tree_.SnapshotBytes() + LayoutBytes(files_.packed_pages, files_.used_clusters);
}

void Metadata::NoteJournalFailure(const Status& failure) {
  for (ShardService* shard : shards_) {
    Tell(shard->poller(), [shard, failure] { shard->NoteJournalFailure(failure); });
  }
}

// A part agrees with the records that its shard sent before it. So what a shard sends after its
// part is left unread until all parts are here. The shards go on meanwhile.
Task<std::string> Metadata::CollectJournalled() {
  std::vector<std::string> parts(shards_.size());
  uint32_t missing = 0;
  WaitQueue arrived;
  for (ShardService* shard : shards_) {
    if (shard->poller() == kFirstPoller) continue;
    ++missing;
    Tell(shard->poller(), [&, shard] {
      Tell(kFirstPoller, [&, sender = ThisPoller(), part = shard->DescribeJournalled()]() mutable {
        parts[sender] = std::move(part);
        Mailbox::current()->Pause(sender);
        if (--missing == 0) arrived.WakeAll();
      });
    });
  }
  if (missing != 0) {
    co_await arrived.Wait();
    Mailbox::current()->Resume();
  }
  std::string records;
  for (size_t index = 0; index < shards_.size(); ++index) {
    records += shards_[index]->poller() == kFirstPoller ? shards_[index]->DescribeJournalled()
                                                        : parts[index];
  }
  co_return records;
}

void Metadata::BeginSnapshot() {
  snapshot_.emplace(tree_, shards_, [this](uint32_t number) { return LoggedInode(number); });
}

Task<bool> Metadata::ContinueSnapshot(std::string& records) {
  const bool more = co_await snapshot_->Continue(records);
  if (!more) snapshot_.reset();
  co_return more;
}

}  // namespace evfs::fs
