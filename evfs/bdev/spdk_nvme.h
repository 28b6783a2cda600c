// NVMe drives and NVMe/TCP targets as bdevs. Inside RunReactors() only.
#pragma once

#include <string>

#include "evfs/base/task.h"
#include "evfs/bdev/device_name.h"

struct spdk_bdev;

namespace evfs::spdk {

// How long I/O waits for a controller to come back. It is tried for ever, once a second.
inline constexpr uint32_t kNvmeOutageSeconds = 5;

// Before SPDK starts: sends flushes, and gives up on commands and connections in time.
void SetNvmeDefaults();

// Attaches the controller, which must have one namespace, until the reactor stops. Gives the name
// of its bdev.
Task<Result<std::string>> AttachNvme(const DeviceName& name);

// Whether the bdev is, or may be built on, a namespace: any, or one of a target.
bool MayBeNvme(const spdk_bdev* bdev);
bool MayBeRemote(const spdk_bdev* bdev);
// True from when the link to such a target fails until it is up again, which takes the reactor
// several rounds.
bool IsLinkDown(const spdk_bdev* bdev);

// Whether the reactor has NVMe bdevs that acknowledge a flush without sending it.
bool NvmeDropsFlushes();

}  // namespace evfs::spdk
