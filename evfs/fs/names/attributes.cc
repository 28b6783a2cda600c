#include "evfs/fs/names/attributes.h"

#include <linux/limits.h>
#include <sys/inotify.h>
#include <sys/xattr.h>

#include "evfs/fs/data/sync.h"
#include "evfs/fs/names/acl.h"

namespace evfs::fs {
namespace {

// About what ext4 keeps in one block, counted the same way.
constexpr size_t kMaxXattrBytes = 4096;
constexpr size_t kXattrOverheadBytes = 16;

// To inotify, setting just one of the times is a read or a write.
uint32_t EventFor(const NewAttributes& wanted) {
  if (wanted.atime_ns.has_value() == wanted.mtime_ns.has_value()) return IN_ATTRIB;
  return wanted.mtime_ns ? IN_MODIFY : IN_ACCESS;
}

void Apply(Volume& volume, uint32_t number, const NewAttributes& wanted, int64_t time_ns) {
  volume.tree.SetAttributes(number, wanted, time_ns);
  volume.metadata.LogAttributes(number);
  volume.watches.NoteEvent(number, EventFor(wanted));
}

// No value removes it.
void Store(Volume& volume, uint32_t number, std::string_view name,
           std::optional<std::string_view> value) {
  volume.metadata.Change(XattrRecord{number, static_cast<uint16_t>(name.size()), !value},
                         std::string(name).append(value.value_or("")));
}

Status CheckRoom(const Tree::Xattrs& all, std::string_view name, std::string_view value) {
  size_t bytes = kXattrOverheadBytes + name.size() + value.size();
  for (const auto& [other, its_value] : all) {
    if (other != name) bytes += kXattrOverheadBytes + other.size() + its_value.size();
  }
  return Status(bytes > kMaxXattrBytes ? ENOSPC : 0);
}

// One that a repair has left in doubt counts as none.
Acl AclOf(const Tree& tree, uint32_t number, std::string_view name) {
  const Result<Acl> acl = Acl::Parse(tree.xattr(number, name));
  return acl.ok() ? *acl : Acl();
}

Status CheckXattrName(const Tree& tree, NodeId node, std::string_view name) {
  if (!tree.Exists(node)) return Status(ENOENT);
  if (name.empty() || name.size() > XATTR_NAME_MAX) return Status(ERANGE);
  return Status(name.find('\0') == std::string_view::npos ? 0 : EINVAL);
}

}  // namespace

Task<Status> SetAttributes(Volume& volume, NodeId node, NewAttributes wanted, int64_t time_ns) {
  // A write that is still on its way would undo the time.
  if (wanted.mtime_ns && volume.tree.IsRegular(node.inode)) {
    Shard& shard = volume.ShardOf(node.inode);
    CO_TRY(co_await Ask(shard.poller(), [&shard, node] { return AwaitChanges(shard, node); }));
  }
  CO_TRY(co_await volume.reclaimer.AdmitChange(Growth::kNone));
  if (!volume.tree.Exists(node)) co_return Status(ENOENT);
  if (wanted.permissions && volume.tree.inode(node.inode).acl != 0) {
    CO_TRY(co_await volume.reclaimer.AdmitChange(
        Growth::kSlight, volume.tree.xattr(node.inode, shm::kAccessAcl).size()));
    if (!volume.tree.Exists(node)) co_return Status(ENOENT);
    if (Acl acl = AclOf(volume.tree, node.inode, shm::kAccessAcl); !acl.empty()) {
      acl.SetPermissions(*wanted.permissions);
      Store(volume, node.inode, shm::kAccessAcl, acl.Value());
    }
  }
  Apply(volume, node.inode, wanted, time_ns);
  co_return Status();
}

Result<std::string_view> GetXattr(const Tree& tree, NodeId node, std::string_view name) {
  TRY(CheckXattrName(tree, node, name));
  const Tree::Xattrs& all = tree.xattrs(node.inode);
  const auto found = all.find(name);
  if (found == all.end()) return Status(ENODATA);
  return std::string_view(found->second);
}

Result<std::string> ListXattrs(const Tree& tree, NodeId node) {
  if (!tree.Exists(node)) return Status(ENOENT);
  std::string names;
  for (const auto& [name, value] : tree.xattrs(node.inode)) names.append(name).push_back('\0');
  return names;
}

Task<Status> SetXattr(Volume& volume, NodeId node, std::string name, std::string value,
                      uint32_t flags, int64_t time_ns) {
  if ((flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) co_return Status(EINVAL);
  const Status admitted = co_await volume.reclaimer.AdmitChange(Growth::kName);
  CO_TRY(CheckXattrName(volume.tree, node, name));
  if (value.size() > XATTR_SIZE_MAX) co_return Status(E2BIG);
  const Tree::Xattrs& all = volume.tree.xattrs(node.inode);
  if ((flags & (all.contains(name) ? XATTR_CREATE : XATTR_REPLACE)) != 0) {
    co_return Status(all.contains(name) ? EEXIST : ENODATA);
  }
  CO_TRY(CheckRoom(all, name, value));
  CO_TRY(admitted);
  Store(volume, node.inode, name, value);
  Apply(volume, node.inode, {}, time_ns);
  co_return Status();
}

Task<Status> RemoveXattr(Volume& volume, NodeId node, std::string_view name, int64_t time_ns) {
  CO_TRY(co_await volume.reclaimer.AdmitChange(Growth::kNone));
  CO_TRY(GetXattr(volume.tree, node, name));
  Store(volume, node.inode, name, std::nullopt);
  Apply(volume, node.inode, {}, time_ns);
  co_return Status();
}

Task<Status> SetAcl(Volume& volume, NodeId node, std::string name, std::string value,
                    bool drop_set_gid, int64_t time_ns) {
  CO_TRY_ASSIGN(const Acl acl, Acl::Parse(value));
  const bool access = name == shm::kAccessAcl;
  const bool stored = access ? acl.extended() : !acl.empty();
  const Status admitted =
      co_await volume.reclaimer.AdmitChange(stored ? Growth::kName : Growth::kNone,
                                            std::min<size_t>(value.size(), shm::kMaxSymlinkBytes));
  const Tree& tree = volume.tree;
  if (!tree.Exists(node)) co_return Status(ENOENT);
  if (!access && !tree.IsDirectory(node.inode)) co_return Status(stored ? EACCES : 0);
  if (stored) CO_TRY(CheckRoom(tree.xattrs(node.inode), name, value));
  CO_TRY(admitted);
  Store(volume, node.inode, name, stored ? std::optional(acl.Value()) : std::nullopt);
  NewAttributes wanted;
  if (access && !acl.empty()) {
    const uint32_t dropped = drop_set_gid ? ACCESSPERMS | S_ISGID : ACCESSPERMS;
    wanted.permissions = (tree.inode(node.inode).mode & ~dropped) | acl.Permissions();
  }
  Apply(volume, node.inode, wanted, time_ns);
  co_return Status();
}

uint32_t InheritedMode(const Tree& tree, uint32_t directory, uint32_t mode, uint32_t umask) {
  if (S_ISLNK(mode)) return mode;
  const Acl acl =
      tree.inode(directory).passes_on_acl ? AclOf(tree, directory, shm::kDefaultAcl) : Acl();
  return mode & ~(ACCESSPERMS & (acl.empty() ? umask : ~acl.Permissions()));
}

void InheritAcls(Volume& volume, uint32_t directory, uint32_t number) {
  const uint32_t mode = volume.tree.inode(number).mode;
  if (S_ISLNK(mode) || !volume.tree.inode(directory).passes_on_acl) return;
  Acl acl = AclOf(volume.tree, directory, shm::kDefaultAcl);
  if (S_ISDIR(mode) && !acl.empty()) Store(volume, number, shm::kDefaultAcl, acl.Value());
  if (!acl.extended()) return;
  acl.SetPermissions(mode);
  Store(volume, number, shm::kAccessAcl, acl.Value());
}

}  // namespace evfs::fs
