#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/units.h"
#include "evfs/bdev/device_name.h"

namespace evfs {

// SPDK's heap. It is touched on use, unless a PCIe drive needs it pinned. Each of its pages then
// takes one of vfio's 65,535 mappings, and so does each 2 MiB of the cache.
inline constexpr uint64_t kSpdkHeapBytes = 192 * kMiB;

struct PcieNeed {
  // How to mend it, if it is not met.
  Status status;
  // What to say if it is.
  std::string met;
};

struct PcieAccess {
  // Whether the drive can reach ordinary memory. If not, SPDK needs huge pages and root.
  bool iommu = false;
  std::vector<PcieNeed> needs = {};
};

// All that this process needs to drive the NVMe controller `name` itself. It only reads. `root`
// stands in for "/" in tests.
PcieAccess ListPcieNeeds(const DeviceName& name, const std::string& root = "");

// The same, failing with the first need that is not met.
Result<PcieAccess> InspectPcieDrive(const DeviceName& name, const std::string& root = "");

}  // namespace evfs
