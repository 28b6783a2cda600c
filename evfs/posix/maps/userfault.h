// The process's userfaultfd. It only makes the kernel raise SIGBUS, so nobody reads it, and nothing
// can hang on it.
#pragma once

#include "evfs/posix/process/process.h"

namespace evfs::posix {

// Whether both the engine and this process can do what paged mappings need.
bool CanPage(const Attachment& attachment);

// Under Exclusive, after CanPage(): makes an access to a hole in this mapping of a memfd raise
// SIGBUS. If `watched`, its page tables will also show which pages are stored to.
Status RaiseOnMissing(uintptr_t start, size_t bytes, bool watched);

// Under Exclusive: lets the engine read this process's page tables, if /proc gives them.
void SharePageTables(Attachment& attachment);

// In the child of a fork, whose mappings have lost all that.
void ForgetUserfault();

}  // namespace evfs::posix
