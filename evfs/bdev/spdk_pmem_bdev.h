// An SPDK bdev module for persistent memory, in place of the one that SPDK has dropped.
#pragma once

namespace evfs::spdk {

// The JSON method that creates one, with the parameters "name" and "filename".
inline constexpr char kCreatePmemMethod[] = "bdev_evfs_pmem_create";

// Once, before SPDK starts.
void RegisterPmemModule();

}  // namespace evfs::spdk
