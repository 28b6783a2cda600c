// fsck.
#pragma once

#include "evfs/bdev/device.h"
#include "evfs/bdev/mirror_label.h"
#include "evfs/fs/log/log_reader.h"
#include "evfs/fs/repair/check_report.h"

namespace evfs::fs {

// Inside any driver's Run(). It changes the volume only with `repair`, and only if there is a
// problem. Fails as Load() does for a volume that it does not know.
Task<Result<CheckReport>> Check(Device& device, bool repair, const Progress& progress);

// How far the volume on the device has come. It writes nothing, and fails if that is damaged.
Task<Result<VolumeAge>> ReadAge(Device& device);

}  // namespace evfs::fs
