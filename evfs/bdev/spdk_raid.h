#pragma once

#include <string>

#include "evfs/base/result.h"

namespace evfs::spdk {

// ENOTSUP, with its name, for an array that keeps data more than once. SPDK compares no members
// after a crash, and without a superblock believes a stale one.
Status RefuseIfRedundant(const std::string& name, const std::string& level);

// The same for each that SPDK runs, as it does when it finds superblocks. Inside RunReactors()
// only.
Status RefuseRedundantArrays();

}  // namespace evfs::spdk
