#pragma once

#include <memory>

#include "evfs/blob/driver.h"

namespace evfs::blobstore {

// A plain loop for a reactor, and our own reader and writer of Blobstore's format.
std::unique_ptr<Driver> MakeBuiltinDriver(bool stepped);

}  // namespace evfs::blobstore
