// Talking to a running engine from the command line. `device` is as in EVFS_DEVICE. Each call
// blocks, and gives ESRCH if no engine serves the device, as while one is starting or leaving.
#pragma once

#include <cstdint>
#include <string>

#include "evfs/base/result.h"

namespace evfs {

// A JSON object; see docs/monitoring.md.
Result<std::string> QueryEngine(const std::string& device);

// Returns once all that programs have written is durable.
Status SyncEngine(const std::string& device);

// The same, and the engine has let go of the device. Programs that are still attached get EIO.
Status StopEngine(const std::string& device);

// A shm::kProtocolVersion, for people.
std::string VersionText(uint32_t protocol_version);

// Where a background engine for the device logs. Makes the private folder if need be.
Result<std::string> EngineLogPath(const std::string& device);

}  // namespace evfs
