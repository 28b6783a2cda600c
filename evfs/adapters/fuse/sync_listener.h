#pragma once

#include "evfs/base/unique_fd.h"

namespace evfs::fuse {

// Linux tells a FUSE file system of sync() only if that sits on a block device. This makes an empty
// one that does, on a loop device, and attaches it nowhere. It lasts as long as the process.
//
// Gives its connection, which must be served from then on. Invalid for all but root.
UniqueFd MakeSyncListener();

}  // namespace evfs::fuse
