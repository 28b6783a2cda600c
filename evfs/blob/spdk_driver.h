#pragma once

#include <memory>

#include "evfs/blob/driver.h"

namespace evfs::blobstore {

// SPDK's reactor and SPDK's Blobstore. Defined only in a build with SPDK.
std::unique_ptr<Driver> MakeSpdkDriver(bool stepped);

}  // namespace evfs::blobstore
