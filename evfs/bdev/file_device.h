#pragma once

#include <cstdint>
#include <memory>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/bdev/device.h"

namespace evfs {

// The first `size_bytes` of an open file or block device, by direct I/O: through io_uring, or where
// that is forbidden through AIO.
Result<std::unique_ptr<Device>> MakeFileDevice(UniqueFd file, uint64_t size_bytes);

}  // namespace evfs
