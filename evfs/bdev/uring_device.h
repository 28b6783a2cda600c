#pragma once

#include <cstdint>
#include <memory>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/bdev/device.h"

namespace evfs {

// The first `size_bytes` of an open file or block device, through io_uring and direct I/O.
Result<std::unique_ptr<Device>> MakeUringDevice(UniqueFd file, uint64_t size_bytes);

}  // namespace evfs
