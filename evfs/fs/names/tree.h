#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/fs/log/format.h"
#include "evfs/fs/names/inode_numbers.h"
#include "evfs/fs/names/name_index.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

using shm::NodeId;

struct NewAttributes {
  std::optional<uint32_t> permissions;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<int64_t> atime_ns;
  std::optional<int64_t> mtime_ns;
};

// Inodes, names and extended attributes. They change by applying records, in an operation and in a
// replay alike. Apply() believes nothing: a record that does not fit gives EUCLEAN and changes
// nothing. Programs see each record as one step. First poller only.
class Tree {
 public:
  using Xattrs = std::map<std::string, std::string, std::less<>>;

  explicit Tree(shm::View view)
      : view_(view), names_(view), numbers_(view.sharding(), view.geometry().max_inodes) {}

  const NameIndex& names() const { return names_; }
  const shm::View& view() const { return view_; }
  shm::Inode& inode(uint32_t number) const { return view_.inode(number); }
  const shm::Entry& entry(EntryRef ref) const { return view_.entry(ref); }

  // Inode numbers in use lie below this.
  uint32_t end() const { return numbers_.end(); }
  uint32_t count() const { return count_; }
  bool Exists(uint32_t number) const { return number < end() && inode(number).generation != 0; }
  bool Exists(NodeId node) const {
    return Exists(node.inode) && inode(node.inode).generation == node.generation;
  }
  bool IsDirectory(uint32_t number) const { return Exists(number) && S_ISDIR(inode(number).mode); }
  bool IsRegular(uint32_t number) const { return Exists(number) && S_ISREG(inode(number).mode); }
  NodeId IdOf(uint32_t number) const { return {number, inode(number).generation}; }

  // The inode that has this name, or 0.
  uint32_t Child(uint32_t directory, std::string_view name) const {
    const EntryRef ref = names_.Find(directory, name);
    return ref != 0 ? entry(ref).inode.get() : 0;
  }
  // Whether `directory` is `ancestor` or lies below it.
  bool IsWithin(uint32_t directory, uint32_t ancestor) const;
  const Xattrs& xattrs(uint32_t number) const;
  // Empty if there is none.
  std::string_view xattr(uint32_t number, std::string_view name) const;

  // An id for the next InodeRecord, or inode 0 if all are in use.
  NodeId UnusedId();
  InodeRecord Describe(uint32_t number) const;
  // At least the bytes of the records that would rebuild the tree.
  uint64_t SnapshotBytes() const;

  Status Apply(const InodeRecord& record, std::string_view target);
  Status Apply(const FreeRecord& record, std::string_view tail);
  Status Apply(const LinkRecord& record, std::string_view name);
  Status Apply(const UnlinkRecord& record, std::string_view name);
  Status Apply(const RenameRecord& record, std::string_view names);
  Status Apply(const XattrRecord& record, std::string_view name_and_value);

  // The same as an InodeRecord, but it leaves alone what the file's own poller may be changing.
  void SetAttributes(uint32_t number, const NewAttributes& wanted, int64_t time_ns);

  // For a spare file, whose times are 0 unless its poller has already applied a write.
  void StampIfUnwritten(uint32_t number, int64_t time_ns);

  // Whether a program may have had this inode synced. That goes for all that a mount finds.
  bool MayBeSynced(uint32_t number) const { return !inode(number).never_synced; }
  void SetMayBeSynced(uint32_t number, bool synced) { inode(number).never_synced = !synced; }

  // In a replay, a little before the name's record. A snapshot has all inodes before its names.
  void ExpectName(uint32_t directory, std::string_view name) {
    names_.Expect(count_, directory, name);
  }
  // Call once the last record of a replay is applied.
  void FinishReplay();

 private:
  Status Make(const InodeRecord& record, std::string_view target);
  void ShowAcl(uint32_t number, std::string_view value);
  void CountLink(uint32_t number, int change, int64_t time_ns);
  void PlaceDirectory(uint32_t number, EntryRef ref);
  void TouchDirectory(uint32_t number, int subdirectories, int64_t time_ns);

  shm::View view_;
  NameIndex names_;
  std::unordered_map<uint32_t, Xattrs> xattrs_;
  uint64_t xattr_bytes_ = 0;
  // The view has each different access ACL once.
  struct ShownAcl {
    EntryRef ref = 0;
    uint32_t users = 0;
  };
  std::map<std::string, ShownAcl, std::less<>> acls_;
  InodeNumbers numbers_;
  HugePageTrail huge_pages_{&view_.inode(0)};
  uint32_t count_ = 0;
  uint32_t last_generation_ = 0;
};

// Whether a directory can hold this name.
bool IsValidName(std::string_view name);
bool IsValidMode(uint32_t mode);

}  // namespace evfs::fs
