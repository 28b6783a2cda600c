// Talking to a running engine from the command line. `device` is as in EVFS_DEVICE. Each call
// blocks, and gives ESRCH if no engine serves the device, as while one is starting or leaving.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "evfs/base/result.h"

namespace evfs {

// A JSON object; see docs/monitoring.md.
Result<std::string> QueryEngine(const std::string& device);

// Returns once all that programs have written is durable.
Status SyncEngine(const std::string& device);

// The same, and the engine has let go of the device. Programs that are still attached get EIO.
Status StopEngine(const std::string& device);

// EBUSY if it is in use, or with `only_on_demand` if it is one that stays.
Status StopIdleEngine(const std::string& device, bool only_on_demand);
// As Maintenance::Grow(), whose messages it passes on.
Result<uint64_t> GrowThroughEngine(const std::string& device, std::optional<uint64_t> size_bytes);

// The same for Maintenance::BackUp(). `meanwhile` is called a few times a second.
Status BackUpThroughEngine(const std::string& device, int file,
                           const std::function<void()>& meanwhile);

// A shm::kProtocolVersion, for people.
std::string VersionText(uint32_t protocol_version);

// Where a background engine for the device logs. Makes the private folder if need be.
Result<std::string> EngineLogPath(const std::string& device);

}  // namespace evfs
