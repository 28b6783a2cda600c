// The process's "mounts" and "mountinfo" in /proc, with a line for each of its mounts.
#pragma once

#include "evfs/posix/calls/route.h"

namespace evfs::posix {

// Its id in mountinfo and for statx(), far above the kernel's.
inline uint32_t MountNumber(size_t index) { return (1U << 30) + index; }

// ScreenSyscall() may use these three.
bool MayNameMountTable(const char* path);
bool AnyMountTableOpen();
// Only the kernel's own file tells of changes, so that takes the copy's place, if `fd` is one.
void WaitForMounts(int fd);

// Opens for reading. If the file is such a table, it gives a descriptor of a copy.
Outcome OpenMountTable(int dirfd, const char* path, int flags);

}  // namespace evfs::posix
