// What the engine and the kernel must be told of a mapping, and the calls that fill it.
#pragma once

#include "evfs/posix/maps/mappings.h"

namespace evfs::posix {

// How stores are found through one of this size that is shared and writable.
Stores StoresFor(const Mapping& mapping);

// Before the kernel maps it, or lets it be stored to. Unless it is paged, that fills it, which may
// take long.
Status Prepare(const Mapping& mapping);
// Under Exclusive, after the kernel has mapped it and before anybody uses it.
Status Activate(const Mapping& mapping);
// Under Exclusive, before these addresses are unmapped; and the same undone, if they were not.
void Unwatch(uintptr_t start, uintptr_t end);
void WatchAgain(uintptr_t start, uintptr_t end);

// Fills the paged mappings there, as far as their files go. `flags` are those of CallKind::kFault.
Status Populate(uintptr_t start, uintptr_t end, uint32_t flags = 0);
// For SIGBUS. False if the program must get it.
bool ServeFault(uintptr_t address);

// Under Exclusive, as mlock() and munlock() do with pages that are there.
Status SetLocked(uintptr_t start, uintptr_t end, bool locked);

// In the child of a fork, before the program goes on.
void InheritMappings();

}  // namespace evfs::posix
