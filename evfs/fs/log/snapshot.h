#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "evfs/fs/names/tree.h"
#include "evfs/fs/shard_service.h"

namespace evfs::fs {

// Describes a volume in slices, while it goes on changing. Followed by all the records since it
// began, the description gives the state of the end. First poller only.
//
// Attributes and layouts are described as they are when their turn comes: their records overwrite,
// so it does no harm to replay one again. But which inodes and names exist is described as it was
// at the beginning, so what is about to change there is noted first.
class Snapshot {
 public:
  using Describer = std::function<InodeRecord(uint32_t number)>;

  Snapshot(const Tree& tree, const ShardServices& shards, Describer describe);

  // Appends a slice, and gives whether there is more.
  Task<bool> Continue(std::string& records);

  // Just before the tree applies a record.
  void Before(const InodeRecord& record, std::string_view /*target*/) {
    if (!tree_.Exists(record.inode)) NoteInode(record.inode);
  }
  void Before(const FreeRecord& record, std::string_view /*tail*/) { NoteInode(record.inode); }
  void Before(const LinkRecord& record, std::string_view name) {
    NoteName(record.directory, name, false);
  }
  void Before(const UnlinkRecord& record, std::string_view name) {
    NoteName(record.directory, name, true);
  }
  void Before(const RenameRecord& record, std::string_view names);
  void Before(const XattrRecord& /*record*/, std::string_view /*tail*/) {}

 private:
  struct FormerName {
    // 0 if it did not exist, or has been described.
    uint32_t inode = 0;
    // It has been added since, and so have all that follow it in its directory.
    bool added = false;
  };
  using FormerNames = std::map<std::string, FormerName, std::less<>>;
  // What a shard has sent, and is yet to be appended.
  struct Unread {
    LayoutPart part;
    size_t files = 0;
    size_t bytes = 0;
  };

  void NoteInode(uint32_t number);
  void NoteName(uint32_t directory, std::string_view name, bool removed);
  void AppendInode(uint32_t number, std::string& records) const;
  bool TakeLayout(Unread& unread, std::string& records) const;
  Task<> ContinueInodes(std::string& records);
  void ContinueNames(std::string& records);

  const Tree& tree_;
  const ShardServices& shards_;
  const Describer describe_;
  // Inodes from this one on came later.
  const uint32_t end_;

  uint32_t next_inode_ = 1;
  // The one before that is described but for some of its layout.
  bool in_layout_ = false;
  // The records of inodes that have been freed, and nothing for those that have been made.
  std::map<uint32_t, std::string> former_inodes_;
  std::vector<Unread> unread_;

  // The directory whose names are being described, and the next of them.
  uint32_t directory_ = 0;
  EntryRef next_name_ = 0;
  std::map<uint32_t, FormerNames> former_names_;
};

}  // namespace evfs::fs
