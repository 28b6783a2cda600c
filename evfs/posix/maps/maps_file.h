#pragma once

#include "evfs/posix/calls/route.h"

namespace evfs::posix {

// For reading a file of the kernel's. If it is of this process's "maps" or "smaps" in /proc, gives
// a descriptor of a copy that names the mount's files in place of their memfds. Otherwise
// Outside().
Outcome OpenMapsFile(const char* path, int flags);

}  // namespace evfs::posix
