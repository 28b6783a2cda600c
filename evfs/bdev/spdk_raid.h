#pragma once

#include "evfs/base/result.h"

namespace evfs::spdk {

// ENOTSUP, with its name, if SPDK runs an array that keeps data more than once, whether the
// configuration made it or a label on its members. SPDK compares no members after a crash, and
// without a superblock believes a stale one. Inside RunReactors() only.
Status RefuseRedundantArrays();

}  // namespace evfs::spdk
