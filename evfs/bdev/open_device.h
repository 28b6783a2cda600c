// From what the user wrote in EVFS_DEVICE to a Device.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "evfs/base/result.h"
#include "evfs/bdev/device.h"

namespace evfs {

// Opens an image file or a block device and locks it until the Device is destroyed. EBUSY if
// another process holds it. Never creates anything.
Result<std::unique_ptr<Device>> OpenDevice(const std::string& name);

// The same, for formatting. Creates or resizes an image file when `size_bytes` is given. Unless
// `force` is set, refuses with EEXIST, and leaves untouched, a device that holds data.
Result<std::unique_ptr<Device>> OpenBlankDevice(const std::string& name,
                                                std::optional<uint64_t> size_bytes, bool force);

}  // namespace evfs
