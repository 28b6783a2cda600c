// The work that time brings: write-back, commits, and letting go of what is no longer used.
#pragma once

#include <cstdint>

#include "evfs/fs/volume.h"

namespace evfs::fs {

// The promise that changes reach the device within 5 seconds needs a Tick() this often.
inline constexpr int64_t kUpkeepIntervalNs = 500 * kMillisecondNs;

// Starts whatever is due. It is cheap, and belongs after every batch of events too. `now_ns` is
// from any monotonic clock.
void Tick(Volume& volume, int64_t now_ns);

}  // namespace evfs::fs
