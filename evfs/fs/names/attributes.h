// Setting an inode's mode, owner and times, and its extended attributes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "evfs/fs/volume.h"

namespace evfs::fs {

Task<Status> SetAttributes(Volume& volume, NodeId node, NewAttributes wanted, int64_t time_ns);

// As the system calls. What the first two give stays good until the next change.
Result<std::string_view> GetXattr(const Tree& tree, NodeId node, std::string_view name);
Result<std::string> ListXattrs(const Tree& tree, NodeId node);
Task<Status> SetXattr(Volume& volume, NodeId node, std::string name, std::string value,
                      uint32_t flags, int64_t time_ns);
Task<Status> RemoveXattr(Volume& volume, NodeId node, std::string_view name, int64_t time_ns);

// In place of those two for the attributes that hold ACLs. An empty value removes one.
Task<Status> SetAcl(Volume& volume, NodeId node, std::string name, std::string value,
                    bool drop_set_gid, int64_t time_ns);
// For a new inode in the directory: its mode, and then the ACLs that go with that.
uint32_t InheritedMode(const Tree& tree, uint32_t directory, uint32_t mode, uint32_t umask);
void InheritAcls(Volume& volume, uint32_t directory, uint32_t number);

}  // namespace evfs::fs
