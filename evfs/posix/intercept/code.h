// Makes the code that a process has mapped enter the dispatcher in place of the kernel. Where that
// cannot be done, one line says so.
#pragma once

#include "evfs/posix/intercept/patch.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

// At the start: all that the loader has mapped. Ends the program if that fails for libc.
void InterceptLoadedCode();

// Under Exclusive: code that has just been mapped from this descriptor.
void InterceptMappedCode(const MappedCode& code, int fd);

}  // namespace evfs::posix
