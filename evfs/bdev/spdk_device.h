#pragma once

#include <memory>

#include "evfs/bdev/device.h"
#include "evfs/bdev/device_name.h"
#include "evfs/bdev/device_options.h"

namespace evfs::spdk {

struct SpdkDevices {
  std::vector<MirrorMember> members;
  // Of a file or a vfio group that they hold, or 0.
  uint64_t lock_id = 0;
};

// An NVMe drive or target, or a configured bdev; for a mirror, each of its members. This tells the
// reactor what they need, and Connect() opens each. Defined only in a build with SPDK.
Result<SpdkDevices> MakeSpdkDevices(const DeviceName& name, const DeviceOptions& options);

}  // namespace evfs::spdk
