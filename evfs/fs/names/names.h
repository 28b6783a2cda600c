// Operations on names. Each is atomic, checks structure but no permission, and gives the errno that
// Linux would. Success means visible, and durable with the next commit. That starts at once if
// a file that may have been synced loses a name.
#pragma once

#include <cstdint>
#include <string_view>

#include "evfs/fs/volume.h"

namespace evfs::fs {

struct Name {
  NodeId directory;
  std::string_view text;
};

struct NewNode {
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t device = 0;
  // Of a symlink.
  std::string_view target = {};
  // A default ACL takes its place.
  uint32_t umask = 0;
};

// An empty name makes a regular file without one, which lasts only while it is held.
Task<Result<NodeId>> Make(Volume& volume, Name name, NewNode node, int64_t time_ns);
Task<Status> Link(Volume& volume, Name name, NodeId node, int64_t time_ns);
Task<Status> Unlink(Volume& volume, Name name, int64_t time_ns);
Task<Status> RemoveDirectory(Volume& volume, Name name, int64_t time_ns);
// With renameat2()'s flags. A file that replaces another becomes durable with all its data.
Task<Status> Rename(Volume& volume, Name from, Name to, uint32_t flags, int64_t time_ns);

// The rest are for changes that a program has predicted, and never wait. The gate must have room.

// An empty regular file without a name. It lasts until it is named or dropped.
NodeId MakeSpare(Volume& volume);
void DropSpare(Volume& volume, NodeId spare);
Status NameSpare(Volume& volume, Name name, NodeId spare, NewNode node, int64_t time_ns);
Status UnlinkAtOnce(Volume& volume, Name name, int64_t time_ns);
// EEXIST if the new name is in use.
Status RenameAtOnce(Volume& volume, Name from, Name to, int64_t time_ns);

}  // namespace evfs::fs
