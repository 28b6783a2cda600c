// Making a whole volume of what a salvage has loaded, and saying what is wrong with it.
#pragma once

#include "evfs/fs/log/load.h"
#include "evfs/fs/repair/check_report.h"

namespace evfs::fs {

// Gives every inode a name and every file a size that covers its data, in memory. Fills in what the
// report says of single files.
Task<Status> AccountForLosses(Loaded& loaded, Damage& damage, CheckReport& report);

}  // namespace evfs::fs
