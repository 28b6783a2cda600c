#include "evfs/fs/names/tree.h"

#include <algorithm>

#include "evfs/base/cpu.h"
#include "evfs/shm/acl.h"
#include "evfs/shm/former_parent.h"

namespace evfs::fs {
namespace {

using Change = shm::Version::Change;

Status Misfit(std::string_view what) { return {EUCLEAN, what}; }

uint64_t XattrBytes(std::string_view name, std::string_view value) {
  return sizeof(RecordHeader) + sizeof(XattrRecord) + name.size() + value.size();
}

}  // namespace

bool IsValidName(std::string_view name) {
  return !name.empty() && name.size() <= shm::kMaxNameBytes && name != "." && name != ".." &&
         std::ranges::none_of(name, [](char byte) { return byte == '/' || byte == '\0'; });
}

bool IsValidMode(uint32_t mode) {
  return (mode & ~(S_IFMT | ALLPERMS)) == 0 &&
         (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ||
          S_ISCHR(mode) || S_ISBLK(mode));
}

bool Tree::IsWithin(uint32_t directory, uint32_t ancestor) const {
  while (directory != ancestor && directory != shm::kRoot.inode && directory != 0) {
    directory = inode(directory).parent;
  }
  return directory == ancestor;
}

const Tree::Xattrs& Tree::xattrs(uint32_t number) const {
  static const Xattrs kNone;
  const auto found = xattrs_.find(number);
  return found != xattrs_.end() ? found->second : kNone;
}

std::string_view Tree::xattr(uint32_t number, std::string_view name) const {
  const Xattrs& all = xattrs(number);
  const auto found = all.find(name);
  return found != all.end() ? std::string_view(found->second) : "";
}

NodeId Tree::UnusedId() {
  if (++last_generation_ == 0) ++last_generation_;
  const uint32_t number = numbers_.Choose([this](uint32_t other) { return Exists(other); });
  if (const uint32_t later = numbers_.Likely(number); later != 0) {
    PrefetchForWrite(&inode(later));
    PrefetchForWrite(&inode(later).atime_ns);
  }
  return {number, last_generation_};
}

InodeRecord Tree::Describe(uint32_t number) const {
  const shm::Inode& node = inode(number);
  return {number,      node.generation, node.mode,     node.uid,      node.gid,
          node.device, node.size_bytes, node.atime_ns, node.mtime_ns, node.ctime_ns};
}

uint64_t Tree::SnapshotBytes() const {
  return count_ * (sizeof(RecordHeader) + sizeof(InodeRecord)) +
         names_.entries() * (sizeof(RecordHeader) + sizeof(LinkRecord)) + names_.text_bytes() +
         xattr_bytes_;
}

Status Tree::Make(const InodeRecord& record, std::string_view target) {
  if (S_ISLNK(record.mode) == target.empty() || target.size() > shm::kMaxSymlinkBytes ||
      !names_.HasRoom(target.size(), true)) {
    return Misfit("a symlink has a bad target");
  }
  const bool root = record.inode == shm::kRoot.inode;
  if (root && (!S_ISDIR(record.mode) || record.generation != shm::kRoot.generation)) {
    return Misfit("the root is no directory");
  }
  shm::Inode& node = inode(record.inode);
  node.links = root ? 2 : 0;
  node.parent = root ? record.inode : 0;
  node.flags = 0;
  node.never_synced = false;
  node.watched = 0;
  node.passes_on_acl = false;
  node.write_hint = 0;
  node.backed_pages = 0;
  node.backed_prefix_pages = 0;
  if (!target.empty()) {
    const Change names(view_.header().names);
    node.entry = names_.Store(target);
  }
  ++count_;
  numbers_.NoteMade(record.inode, S_ISREG(record.mode));
  huge_pages_.NoteUsed(uint64_t{end()} * sizeof(shm::Inode));
  last_generation_ = std::max(last_generation_, record.generation);
  return {};
}

Status Tree::Apply(const InodeRecord& record, std::string_view target) {
  if (record.inode == 0 || record.inode >= view_.geometry().max_inodes || record.generation == 0 ||
      !IsValidMode(record.mode) || record.size_bytes > shm::kMaxFileBytes) {
    return Misfit("an inode has impossible attributes");
  }
  shm::Inode& node = inode(record.inode);
  const Change change(node.version);
  if (!Exists(record.inode)) {
    TRY(Make(record, target));
  } else if (node.generation != record.generation || ((node.mode ^ record.mode) & S_IFMT) != 0) {
    return Misfit("an inode is made while it is in use");
  }
  node.mode = record.mode;
  node.uid = record.uid;
  node.gid = record.gid;
  node.device = record.device;
  node.size_bytes = record.size_bytes;
  node.atime_ns = record.atime_ns;
  node.mtime_ns = record.mtime_ns;
  node.ctime_ns = record.ctime_ns;
  node.BeginLife(record.generation);
  return {};
}

Status Tree::Apply(const FreeRecord& record, std::string_view /*tail*/) {
  if (!Exists(record.inode)) return Misfit("a missing inode is freed");
  shm::Inode& node = inode(record.inode);
  if (node.links != 0 || node.first_child != 0) return Misfit("an inode in use is freed");
  for (const auto& [name, value] : xattrs(record.inode)) xattr_bytes_ -= XattrBytes(name, value);
  xattrs_.erase(record.inode);
  if (node.acl != 0) ShowAcl(record.inode, "");

  const Change names(view_.header().names);
  const Change change(node.version);
  if (node.entry != 0) names_.Discard(node.entry);
  node.entry = 0;
  node.generation = 0;
  --count_;
  numbers_.NoteFreed(record.inode);
  return {};
}

// A directory has one name, and counts its subdirectories and "." for as long as it has it.
void Tree::CountLink(uint32_t number, int change, int64_t time_ns) {
  shm::Inode& node = inode(number);
  const Change changing(node.version);
  if (time_ns != kKeepTimes) node.ctime_ns = time_ns;
  if (!S_ISDIR(node.mode)) {
    node.links += change;
    if (node.links == 0 && S_ISREG(node.mode)) numbers_.NoteFileRemoved(number);
  } else if (change > 0) {
    uint32_t links = 2;
    for (EntryRef ref = names_.Oldest(number); ref != 0; ref = names_.Newer(ref)) {
      links += IsDirectory(entry(ref).inode);
    }
    node.links = links;
  } else if (change < 0) {
    node.links = 0;
    shm::SetFormerParent(node, {node.parent, inode(node.parent).generation});
    node.parent = 0;
    node.entry = 0;
  }
}

void Tree::PlaceDirectory(uint32_t number, EntryRef ref) {
  if (!IsDirectory(number)) return;
  inode(number).parent = entry(ref).parent;
  inode(number).entry = ref;
}

void Tree::TouchDirectory(uint32_t number, int subdirectories, int64_t time_ns) {
  shm::Inode& node = inode(number);
  // Every lookup reads these cache lines, so they are left alone when nothing changes.
  if (subdirectories == 0 && node.mtime_ns == time_ns && node.ctime_ns == time_ns) return;
  const Change change(node.version);
  if (node.links != 0) node.links += subdirectories;
  if (time_ns == kKeepTimes) return;
  node.mtime_ns = time_ns;
  node.ctime_ns = time_ns;
}

Status Tree::Apply(const LinkRecord& record, std::string_view name) {
  if (!IsDirectory(record.directory) || !Exists(record.inode)) {
    return Misfit("a name has no inode or no directory");
  }
  if (!IsValidName(name) || names_.Find(record.directory, name) != 0 ||
      !names_.HasRoom(name.size(), true)) {
    return Misfit("a name is invalid or stands twice");
  }
  const bool directory = IsDirectory(record.inode);
  if (directory && (inode(record.inode).links != 0 || IsWithin(record.directory, record.inode))) {
    return Misfit("a directory has two names or lies in itself");
  }
  const NameIndex::Change change(names_, shm::HashName(record.directory, name));
  PlaceDirectory(record.inode, names_.Add(record.directory, name, record.inode));
  CountLink(record.inode, 1, record.time_ns);
  TouchDirectory(record.directory, directory, record.time_ns);
  return {};
}

Status Tree::Apply(const UnlinkRecord& record, std::string_view name) {
  const EntryRef ref = IsDirectory(record.directory) ? names_.Find(record.directory, name) : 0;
  if (ref == 0 || entry(ref).inode != record.inode) return Misfit("a missing name is removed");
  const NameIndex::Change change(names_, entry(ref).hash);
  names_.Remove(ref);
  CountLink(record.inode, -1, record.time_ns);
  TouchDirectory(record.directory, -IsDirectory(record.inode), record.time_ns);
  return {};
}

Status Tree::Apply(const RenameRecord& record, std::string_view names) {
  if (!IsDirectory(record.from_directory) || !IsDirectory(record.to_directory) ||
      record.from_name_bytes > names.size()) {
    return Misfit("a rename has no directory");
  }
  const std::string_view to_name = names.substr(record.from_name_bytes);
  const EntryRef from = names_.Find(record.from_directory, names.substr(0, record.from_name_bytes));
  EntryRef to = names_.Find(record.to_directory, to_name);
  const uint32_t moved = from != 0 ? entry(from).inode.get() : 0;
  const uint32_t other = to != 0 ? entry(to).inode.get() : 0;
  const bool exchange = record.exchange != 0;
  if (moved == 0 || moved == other || !IsValidName(to_name) || (exchange && other == 0) ||
      !names_.HasRoom(to_name.size(), true) || IsWithin(record.to_directory, moved) ||
      (other != 0 && IsWithin(record.from_directory, other))) {
    return Misfit("a rename is impossible");
  }

  // A replaced name keeps its position, so that a listing in progress shows it exactly once.
  const NameIndex::Change change(names_, entry(from).hash,
                                 shm::HashName(record.to_directory, to_name));
  if (to == 0) to = names_.Add(record.to_directory, to_name, moved);
  view_.entry(to).inode = moved;
  PlaceDirectory(moved, to);
  CountLink(moved, 0, record.time_ns);
  if (exchange) {
    view_.entry(from).inode = other;
    PlaceDirectory(other, from);
  } else {
    names_.Remove(from);
  }
  if (other != 0) CountLink(other, exchange ? 0 : -1, record.time_ns);

  const int gained = IsDirectory(moved) - IsDirectory(other);
  const int lost = IsDirectory(moved) - (exchange && IsDirectory(other));
  if (record.from_directory == record.to_directory) {
    TouchDirectory(record.to_directory, gained - lost, record.time_ns);
  } else {
    TouchDirectory(record.to_directory, gained, record.time_ns);
    TouchDirectory(record.from_directory, -lost, record.time_ns);
  }
  return {};
}

void Tree::ShowAcl(uint32_t number, std::string_view value) {
  shm::Inode& node = inode(number);
  const Change names(view_.header().names);
  const Change change(node.version);
  if (node.acl != 0) {
    const auto old = acls_.find(entry(node.acl).name());
    if (--old->second.users == 0) {
      names_.Discard(node.acl);
      acls_.erase(old);
    }
  }
  ShownAcl* const shown = value.empty() ? nullptr : &acls_[std::string(value)];
  if (shown != nullptr && shown->users++ == 0) shown->ref = names_.Store(value);
  node.acl = shown != nullptr ? shown->ref : 0;
}

Status Tree::Apply(const XattrRecord& record, std::string_view name_and_value) {
  if (!Exists(record.inode) || record.name_bytes == 0 ||
      record.name_bytes > name_and_value.size()) {
    return Misfit("an extended attribute has no inode or no name");
  }
  const std::string_view name = name_and_value.substr(0, record.name_bytes);
  const std::string_view value = name_and_value.substr(record.name_bytes);
  if (name == shm::kAccessAcl) {
    if (value.size() > shm::kMaxSymlinkBytes || !names_.HasRoom(value.size(), true)) {
      return Misfit("an ACL is too long");
    }
    ShowAcl(record.inode, record.remove == 0 ? value : "");
  }
  if (name == shm::kDefaultAcl) inode(record.inode).passes_on_acl = record.remove == 0;
  Xattrs& all = xattrs_[record.inode];
  if (const auto old = all.find(name); old != all.end()) {
    xattr_bytes_ -= XattrBytes(name, old->second);
    all.erase(old);
  }
  if (record.remove == 0) {
    all.emplace(name, value);
    xattr_bytes_ += XattrBytes(name, value);
  }
  if (all.empty()) xattrs_.erase(record.inode);
  return {};
}

void Tree::SetAttributes(uint32_t number, const NewAttributes& wanted, int64_t time_ns) {
  shm::Inode& node = inode(number);
  const Change change(node.version);
  if (wanted.permissions) node.mode = (node.mode & S_IFMT) | (*wanted.permissions & ALLPERMS);
  if (wanted.uid) node.uid = *wanted.uid;
  if (wanted.gid) node.gid = *wanted.gid;
  if (wanted.atime_ns) node.atime_ns = *wanted.atime_ns;
  if (wanted.mtime_ns) node.mtime_ns = *wanted.mtime_ns;
  node.ctime_ns = time_ns;
}

void Tree::StampIfUnwritten(uint32_t number, int64_t time_ns) {
  shm::Inode& node = inode(number);
  const Change change(node.version);
  node.mtime_ns.Replace(0, time_ns);
}

void Tree::FinishReplay() {
  numbers_.Rebuild([this](uint32_t number) { return Exists(number); });
}

}  // namespace evfs::fs
