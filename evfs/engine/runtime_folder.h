// The folder of an engine's socket, log and lock. It may be removed at any time.
#pragma once

#include <string>

#include "evfs/base/result.h"
#include "evfs/shm/address.h"

namespace evfs::engine {

// `device` is as in EVFS_DEVICE.
Result<shm::EngineAddress> IdentifyEngine(const std::string& device);

// It may not exist.
std::string RuntimeFolder();
// The path of an engine's file with this ending. It makes the folder if need be, and refuses one
// that others could change.
Result<std::string> RuntimePath(const shm::EngineAddress& address, std::string_view ending);
Result<std::string> RuntimePath(const std::string& device, std::string_view ending);

}  // namespace evfs::engine
