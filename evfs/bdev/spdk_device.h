#pragma once

#include <memory>

#include "evfs/bdev/device.h"
#include "evfs/bdev/device_name.h"
#include "evfs/bdev/open_device.h"

namespace evfs::spdk {

// An NVMe drive or target, or a configured bdev; for a mirror, each of its members. This tells the
// reactor what they need, and Connect() opens each. Defined only in a build with SPDK.
Result<std::vector<MirrorMember>> MakeSpdkDevices(const DeviceName& name,
                                                  const DeviceOptions& options, bool must_be_blank);

}  // namespace evfs::spdk
