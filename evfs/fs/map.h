// mmap: keeping a file's Mapping and its cached pages in step.
#pragma once

#include "evfs/base/range_set.h"
#include "evfs/fs/volume.h"

namespace evfs::fs {

// Makes the file's Mapping follow it in `range`. ENOMEM if that would hold too much memory.
Task<Status> Map(Volume& volume, File& file, Range range, bool writable);

// Brings what programs have stored through the Mapping, if there is one, into the cache. A failure
// is latched too.
Task<Status> Harvest(Volume& volume, File& file);

// The same, so that the file's times and blocks are current. It may leave a file that is still
// mapped, and large or asked about very often, to the next review. A failure is only latched.
Task<> HarvestForStat(Volume& volume, File& file);

// Harvests and drops the mappings that no program has. With `harvest_all`, it also starts the
// others on their way to the device. The work is added to `group`.
void ReviewMappings(Volume& volume, bool harvest_all, TaskGroup& group);

}  // namespace evfs::fs
