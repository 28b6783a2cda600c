#pragma once

#include "evfs/base/result.h"

namespace evfs::posix {

// mlockall(), but for the library's large and sparse regions, which would take gigabytes. Under
// Exclusive.
Status LockProgramMemory(int flags);

}  // namespace evfs::posix
