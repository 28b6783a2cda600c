#include "evfs/fs/names/attributes.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "evfs/fs/data/sync.h"

namespace evfs::fs {
namespace {

// About what ext4 keeps in one block, counted the same way.
constexpr size_t kMaxXattrBytes = 4096;
constexpr size_t kXattrOverheadBytes = 16;

void Apply(Volume& volume, uint32_t number, const NewAttributes& wanted, int64_t time_ns) {
  volume.tree.SetAttributes(number, wanted, time_ns);
  volume.metadata.LogAttributes(number);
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
  size_t bytes = kXattrOverheadBytes + name.size() + value.size();
  for (const auto& [other, its_value] : all) {
    if (other != name) bytes += kXattrOverheadBytes + other.size() + its_value.size();
  }
  if (bytes > kMaxXattrBytes) co_return Status(ENOSPC);
  CO_TRY(admitted);
  volume.metadata.Change(XattrRecord{node.inode, static_cast<uint16_t>(name.size()), 0},
                         name + value);
  Apply(volume, node.inode, {}, time_ns);
  co_return Status();
}

Task<Status> RemoveXattr(Volume& volume, NodeId node, std::string_view name, int64_t time_ns) {
  CO_TRY(co_await volume.reclaimer.AdmitChange(Growth::kNone));
  CO_TRY(GetXattr(volume.tree, node, name));
  volume.metadata.Change(XattrRecord{node.inode, static_cast<uint16_t>(name.size()), 1}, name);
  Apply(volume, node.inode, {}, time_ns);
  co_return Status();
}

}  // namespace evfs::fs
