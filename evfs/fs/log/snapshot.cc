#include "evfs/fs/log/snapshot.h"

#include <sys/stat.h>

#include "evfs/base/slice.h"
#include "evfs/fs/log/records.h"

namespace evfs::fs {

Snapshot::Snapshot(const Tree& tree, const ShardServices& shards, Describer describe)
    : tree_(tree),
      shards_(shards),
      describe_(std::move(describe)),
      end_(tree.end()),
      unread_(shards.size()) {
  for (PollerId owner = 0; owner < unread_.size(); ++owner) {
    unread_[owner].part.next = {tree.view().sharding().InodeAt(owner, 0), 0};
  }
}

void Snapshot::AppendInode(uint32_t number, std::string& records) const {
  const shm::Inode& inode = tree_.inode(number);
  AppendRecord(records, describe_(number),
               S_ISLNK(inode.mode) ? tree_.entry(inode.entry).name() : "");
}

void Snapshot::NoteInode(uint32_t number) {
  if (number + 1 == next_inode_) in_layout_ = false;
  if (number < next_inode_ || number >= end_) return;
  const auto [former, first] = former_inodes_.try_emplace(number);
  if (first && tree_.Exists(number)) AppendInode(number, former->second);
}

void Snapshot::NoteName(uint32_t directory, std::string_view name, bool removed) {
  if (directory < directory_ || directory >= end_) return;
  const EntryRef ref = tree_.names().Find(directory, name);
  if (directory == directory_ &&
      (next_name_ == 0 ||
       (ref != 0 && tree_.entry(ref).position < tree_.entry(next_name_).position))) {
    return;
  }
  const FormerName now{ref != 0 ? tree_.entry(ref).inode.get() : 0};
  former_names_[directory].try_emplace(std::string(name), now).first->second.added |= ref == 0;
  if (removed && ref == next_name_) next_name_ = tree_.names().Newer(ref);
}

void Snapshot::Before(const RenameRecord& record, std::string_view names) {
  NoteName(record.to_directory, names.substr(record.from_name_bytes), false);
  NoteName(record.from_directory, names.substr(0, record.from_name_bytes), record.exchange == 0);
}

// Gives whether the layout of the latest inode is complete. What is left of earlier ones is that of
// files which have been freed or made since the beginning.
bool Snapshot::TakeLayout(Unread& unread, std::string& records) const {
  const std::vector<LayoutPart::File>& files = unread.part.files;
  for (; unread.files < files.size() && files[unread.files].inode < next_inode_; ++unread.files) {
    const LayoutPart::File file = files[unread.files];
    if (file.inode + 1 == next_inode_)
      records.append(unread.part.records, unread.bytes, file.bytes);
    unread.bytes += file.bytes;
  }
  return unread.part.next.inode >= next_inode_;
}

// Each inode's records stand together, so that a damaged segment touches few files.
Task<> Snapshot::ContinueInodes(std::string& records) {
  for (uint64_t items = 0; items < Slice::max_items && (in_layout_ || next_inode_ < end_);
       ++items) {
    Slice::Count(1);
    if (in_layout_) {
      const uint32_t number = next_inode_ - 1;
      ShardService* const shard = shards_[tree_.view().sharding().OwnerOf(number)];
      Unread& unread = unread_[tree_.view().sharding().OwnerOf(number)];
      in_layout_ = !TakeLayout(unread, records);
      if (!in_layout_) continue;
      const ClusterId from = std::max(unread.part.next, ClusterId{number, 0});
      unread.part = co_await Ask(shard->poller(),
                                 [shard, from] { return Finished(shard->DescribeLayouts(from)); });
      unread.files = unread.bytes = 0;
      co_return;
    }
    const uint32_t number = next_inode_++;
    if (!former_inodes_.empty() && former_inodes_.begin()->first == number) {
      records += former_inodes_.extract(former_inodes_.begin()).mapped();
    } else if (tree_.Exists(number)) {
      AppendInode(number, records);
      for (const auto& [name, value] : tree_.xattrs(number)) {
        AppendRecord(records, XattrRecord{number, static_cast<uint16_t>(name.size()), 0},
                     name + value);
        ++items;
      }
      in_layout_ = tree_.IsRegular(number);
    }
  }
}

// A directory's names that have changed come after its others.
void Snapshot::ContinueNames(std::string& records) {
  for (uint64_t items = 0; items < Slice::max_items && directory_ < end_; ++items) {
    Slice::Count(1);
    const bool changed = !former_names_.empty() && former_names_.begin()->first == directory_;
    FormerNames* const former = changed ? &former_names_.begin()->second : nullptr;
    if (next_name_ != 0) {
      const shm::Entry& entry = tree_.entry(next_name_);
      next_name_ = tree_.names().Newer(next_name_);
      const auto noted = changed ? former->find(entry.name()) : FormerNames::iterator();
      if (!changed || noted == former->end()) {
        AppendRecord(records, LinkRecord{directory_, entry.inode, kKeepTimes}, entry.name());
      } else if (noted->second.added) {
        next_name_ = 0;
      }
    } else if (changed) {
      const auto name = former->extract(former->begin());
      if (name.mapped().inode != 0) {
        AppendRecord(records, LinkRecord{directory_, name.mapped().inode, kKeepTimes}, name.key());
      }
      if (former->empty()) former_names_.erase(directory_);
    } else if (tree_.IsDirectory(++directory_) && directory_ < end_) {
      next_name_ = tree_.names().Oldest(directory_);
    }
  }
}

Task<bool> Snapshot::Continue(std::string& records) {
  if (in_layout_ || next_inode_ < end_) {
    co_await ContinueInodes(records);
  } else {
    ContinueNames(records);
  }
  co_return directory_ < end_;
}

}  // namespace evfs::fs
