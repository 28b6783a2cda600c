#include "evfs/fs/names/listing.h"

#include "evfs/shm/listing.h"

namespace evfs::fs {

Result<size_t> List(const Tree& tree, NodeId directory, uint64_t& position,
                    std::span<std::byte> buffer) {
  if (!tree.Exists(directory)) return Status(ENOENT);
  if (!tree.IsDirectory(directory.inode)) return Status(ENOTDIR);
  if (tree.inode(directory.inode).links == 0) return Status(ENOENT);
  const std::optional<size_t> bytes =
      shm::ListDirectory(tree.view(), directory.inode, position, buffer);
  if (!bytes) return Status(EINVAL);
  return *bytes;
}

}  // namespace evfs::fs
