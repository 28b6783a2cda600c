#pragma once

#include <memory>

#include "evfs/bdev/device.h"
#include "evfs/bdev/device_name.h"
#include "evfs/bdev/open_device.h"

namespace evfs::spdk {

// An NVMe drive or target, or a configured bdev. This tells the reactor what the device needs, and
// Connect() opens it. Defined only in a build with SPDK.
Result<std::unique_ptr<Device>> MakeSpdkDevice(const DeviceName& name, const DeviceOptions& options,
                                               bool must_be_blank);

}  // namespace evfs::spdk
