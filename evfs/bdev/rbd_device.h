#pragma once

#include <memory>

#include "evfs/bdev/device.h"
#include "evfs/bdev/device_name.h"

namespace evfs {

// An image in a Ceph cluster. Its reservation is Ceph's exclusive lock. Once a request has timed
// out, it may land at any time, so all that follow fail.
Result<std::unique_ptr<Device>> OpenRbdDevice(const DeviceName& name, bool read_only);

}  // namespace evfs
