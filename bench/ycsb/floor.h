#pragma once

#include <string>

#include "bench/ycsb/workload.h"

namespace evfs::bench {

// LevelDB maps the kernel's files, so its cached reads make no call. This gives its speed when each
// block is copied from that mapping, which is the least that reading it takes, over its speed as it
// is. It leaves two databases in `folder`, which is the kernel's.
double CopyingFloor(const std::string& folder, const Run& reads);

}  // namespace evfs::bench
