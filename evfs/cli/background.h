// Engines that run in the background and leave when unused.
#pragma once

#include "evfs/base/result.h"
#include "evfs/base/settings.h"

namespace evfs::cli {

// Returns once some engine serves the device, whose path must be absolute. If none does, starts
// `evfs serve --detached`, which is not this process's child and shares nothing with it.
Status StartEngine(const Settings& settings);

// The other side of StartEngine(): the life of the new process.
Status ServeDetached(const Settings& settings);

}  // namespace evfs::cli
