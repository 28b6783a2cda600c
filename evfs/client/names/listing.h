// Reading an open directory. The caller has checked that the engine is alive.
#pragma once

#include <span>

#include "evfs/client/session/attachment.h"

namespace evfs::client {

// As getdents64().
Result<long> List(File& file, std::span<std::byte> records);

}  // namespace evfs::client
