#pragma once

#include <optional>
#include <string>

#include "evfs/cli/engine_lock.h"
#include "evfs/cli/status_json.h"
#include "evfs/engine/maintenance.h"

namespace evfs::cli {

// What a device's engine says of its volume, or else the lock that keeps one from starting.
struct ServedVolume {
  std::optional<EngineLock> lock;
  VolumeInfo info;
};

inline Result<ServedVolume> FindServedVolume(const std::string& device) {
  VolumeInfo info;
  const auto ask = [&]() -> Status {
    TRY_ASSIGN(const Json status, QueryStatus(device));
    const Json& space = status["space"];
    info = {
        status["label"],         std::stoull(status["volume_id"].get<std::string>(), nullptr, 16),
        status["format"],        space["size_bytes"],
        space["max_size_bytes"], space["total_bytes"],
        space["free_bytes"],     space["files"],
        status["read_only"]};
    return {};
  };
  TRY_ASSIGN(std::optional<EngineLock> lock, EngineLock::AskOrTake(device, ask));
  return ServedVolume{std::move(lock), std::move(info)};
}

}  // namespace evfs::cli
