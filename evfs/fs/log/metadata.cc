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
  return tree_.SnapshotBytes() + files_.head_pages * (sizeof(RecordHeader) + sizeof(HeadRecord)) +
         files_.used_clusters * (sizeof(RecordHeader) + sizeof(ClusterRecord));
}

void Metadata::NoteJournalFailure(const Status& failure) {
  for (ShardService* shard : shards_) {
    Tell(shard->poller(), [shard, failure] { shard->NoteJournalFailure(failure); });
  }
}

// A part agrees with the records that its shard sent before it. So what a shard sends after its
// part is left unread until all parts are here. The shards go on meanwhile.
Task<> Metadata::CollectParts(bool with_layouts, std::span<CheckpointPart> parts) {
  uint32_t missing = 0;
  WaitQueue arrived;
  for (ShardService* shard : shards_) {
    if (shard->poller() == kFirstPoller) continue;
    ++missing;
    Tell(shard->poller(), [&, shard] {
      Tell(kFirstPoller,
           [&, sender = ThisPoller(), part = shard->Contribute(with_layouts)]() mutable {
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
  for (size_t index = 0; index < shards_.size(); ++index) {
    if (shards_[index]->poller() == kFirstPoller)
      parts[index] = shards_[index]->Contribute(with_layouts);
  }
}

Task<std::string> Metadata::Collect(bool with_snapshot) {
  std::vector<CheckpointPart> parts(shards_.size());
  co_await CollectParts(with_snapshot, parts);
  std::string records;
  if (with_snapshot) AppendSnapshot(parts, records);
  for (const CheckpointPart& part : parts) records += part.journalled_pages;
  co_return records;
}

void Metadata::AppendSnapshot(std::span<const CheckpointPart> parts, std::string& records) {
  struct Unread {
    std::span<const CheckpointPart::Layout> layouts;
    std::string_view records;
  };
  std::vector<Unread> unread;
  for (const CheckpointPart& part : parts) unread.push_back({part.layouts, part.layout_records});

  records.reserve(SnapshotBytes());
  // Each inode's records stand together, so that a damaged segment touches few files.
  for (uint32_t number = 1; number < tree_.end(); ++number) {
    if (!tree_.Exists(number)) continue;
    const shm::Inode& inode = tree_.inode(number);
    AppendRecord(records, LoggedInode(number),
                 S_ISLNK(inode.mode) ? tree_.entry(inode.entry).name() : "");
    for (const auto& [name, value] : tree_.xattrs(number)) {
      AppendRecord(records, XattrRecord{number, static_cast<uint16_t>(name.size()), 0},
                   name + value);
    }
    Unread& part = unread[tree_.view().sharding().OwnerOf(number)];
    if (part.layouts.empty() || part.layouts[0].inode != number) continue;
    records += part.records.substr(0, part.layouts[0].bytes);
    part = {part.layouts.subspan(1), part.records.substr(part.layouts[0].bytes)};
  }
  for (const Unread& part : unread) EVFS_CHECK(part.layouts.empty());
  for (uint32_t number = 1; number < tree_.end(); ++number) {
    if (!tree_.IsDirectory(number)) continue;
    for (EntryRef ref = tree_.names().Oldest(number); ref != 0; ref = tree_.names().Newer(ref)) {
      const shm::Entry& entry = tree_.entry(ref);
      AppendRecord(records, LinkRecord{number, entry.inode, kKeepTimes}, entry.name());
    }
  }
}

}  // namespace evfs::fs
