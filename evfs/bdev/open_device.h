// From what the user wrote in EVFS_DEVICE to a Device.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "evfs/base/result.h"
#include "evfs/bdev/device.h"
#include "evfs/bdev/device_options.h"

namespace evfs {

// Opens a device of any kind and locks it until the Device is destroyed. EBUSY if another process
// holds it. Never creates anything. Call it before Driver::Run(). A device of SPDK's is only
// checked here, and a disk's claim is not looked at, so Connect() can give these failures too.
Result<std::unique_ptr<Device>> OpenDevice(const std::string& text,
                                           const DeviceOptions& options = {});

// The same, for formatting. Creates or resizes an image file when `size_bytes` is given. Unless
// `force` is set, refuses with EEXIST, and leaves untouched, a device that holds data.
Result<std::unique_ptr<Device>> OpenBlankDevice(const std::string& text,
                                                std::optional<uint64_t> size_bytes, bool force,
                                                const DeviceOptions& options = {});

}  // namespace evfs
