// NVMe drives and NVMe/TCP targets as bdevs. Inside RunReactors() only.
#pragma once

#include <string>

#include "evfs/base/task.h"
#include "evfs/bdev/device_name.h"

struct spdk_nvme_ctrlr;

namespace evfs::spdk {

struct NvmeNamespace {
  std::string bdev_name;
  spdk_nvme_ctrlr* controller = nullptr;
};

// Attaches the controller, which must have one namespace, until the reactor stops.
Task<Result<NvmeNamespace>> AttachNvme(const DeviceName& name);

// True from when the link to a controller fails until it is up again, which takes the reactor
// several rounds.
bool IsLinkDown(spdk_nvme_ctrlr* controller);

// Whether the reactor has NVMe bdevs that acknowledge a flush without sending it.
bool NvmeDropsFlushes();

}  // namespace evfs::spdk
