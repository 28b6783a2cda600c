// Work on a volume that no engine serves. Each function takes over the process's driver, as Serve()
// does, and gives EBUSY if another process holds `settings.device`.
#pragma once

#include <functional>
#include <optional>

#include "evfs/base/settings.h"
#include "evfs/engine/maintenance.h"
#include "evfs/fs/repair/check.h"

namespace evfs {

// See OpenBlankDevice().
struct FormatOptions {
  std::optional<uint64_t> size_bytes;
  bool force = false;
  bool sparse = false;
  std::string label = {};
};

// Makes an empty volume. After a failure, an image that it has made is gone again.
Status FormatDevice(const Settings& settings, const FormatOptions& options);

// fs::Check().
Result<fs::CheckReport> CheckDevice(const Settings& settings, bool repair,
                                    const fs::Progress& progress);

// It writes nothing.
Result<VolumeInfo> InspectDevice(const Settings& settings);

// As Maintenance::Grow(), after it has enlarged an image. Gives the old size and the new.
Result<std::pair<uint64_t, uint64_t>> GrowDevice(const Settings& settings,
                                                 std::optional<uint64_t> size_bytes);

// Copies the volume into an empty file. It neither recovers nor migrates it.
Status BackUpDevice(const Settings& settings, UniqueFd file,
                    const std::function<void(const Backup&)>& meanwhile);

}  // namespace evfs
