#pragma once

#include "evfs/base/settings.h"
#include "evfs/fs/repair/check.h"

namespace evfs {

// fs::Check() on `settings.device`. It takes over the process's driver, as Serve() does. EBUSY if
// another process holds the device.
Result<fs::CheckReport> CheckDevice(const Settings& settings, bool repair,
                                    const fs::Progress& progress);

}  // namespace evfs
