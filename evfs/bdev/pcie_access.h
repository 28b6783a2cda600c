#pragma once

#include <cstdint>
#include <string>

#include "evfs/base/result.h"
#include "evfs/base/units.h"
#include "evfs/bdev/device_name.h"

namespace evfs {

// SPDK's heap. It is touched on use, unless a PCIe drive needs it pinned.
inline constexpr uint64_t kSpdkHeapBytes = 256 * kMiB;

struct PcieAccess {
  // Whether the drive can reach ordinary memory. If not, SPDK needs huge pages and root.
  bool iommu = false;
};

// Whether this process can drive the NVMe controller `name` itself, and if not, how to mend that.
// It only reads. `root` stands in for "/" in tests.
Result<PcieAccess> InspectPcieDrive(const DeviceName& name, const std::string& root = "");

}  // namespace evfs
