// As on Linux, ".." still leads out of a directory that has been removed. The inode keeps where to
// in two fields that only regular files use otherwise, and that start anew with the inode.
// ViewHeader::names guards them.
#pragma once

#include "evfs/shm/node.h"

namespace evfs::shm {

inline void SetFormerParent(Inode& directory, NodeId parent) {
  directory.backed_prefix_pages = parent.inode;
  directory.backed_pages = parent.generation;
}

// It may have been freed since.
inline NodeId FormerParent(const Inode& directory) {
  return {directory.backed_prefix_pages, directory.backed_pages};
}

}  // namespace evfs::shm
