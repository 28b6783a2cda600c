// The kernel cannot wait for a missing page of a mapping, and gives EFAULT. So the pages that a
// system call names are filled first, and pinned until it returns.
#pragma once

#include "evfs/posix/intercept/intercept.h"

namespace evfs::posix {

// Whether a call with this number can name memory that it reads or writes.
bool MayTakeBuffers(long number);

// Under the limits of ScreenSyscall(), in a process that has paged mappings.
bool NeedsPages(const Syscall& call);
// Has `run` make the call, perhaps in pieces, and gives the result. It leaves `call` as it was.
long RunWithPages(Syscall& call, long (*run)(Syscall&));

}  // namespace evfs::posix
