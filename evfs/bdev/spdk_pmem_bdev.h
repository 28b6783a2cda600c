// An SPDK bdev module for persistent memory, in place of the one that SPDK has dropped.
#pragma once

#include "evfs/base/result.h"

struct spdk_bdev;

namespace evfs::spdk {

// The JSON method that creates one, with the parameters "name" and "filename".
inline constexpr char kCreatePmemMethod[] = "bdev_evfs_pmem_create";

// Once, before SPDK starts.
void RegisterPmemModule();

// Has such a bdev follow its file, which may have grown.
Status RemapIfPmem(spdk_bdev* bdev);

}  // namespace evfs::spdk
