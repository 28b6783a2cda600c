// Running an engine. It takes over the calling thread and the process's driver, so a process does
// it once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "evfs/base/result.h"
#include "evfs/base/settings.h"

namespace evfs {

struct ServeOptions {
  // Leave a few seconds after the last program does.
  bool leave_when_unused = false;
  // Called once the volume is recovered and programs can attach.
  std::function<void()> on_ready;
  // Called when the runtime folder has been removed, and made again.
  std::function<void()> on_folder_restored = {};
};

// Serves the volume until it is asked to stop, by its socket, SIGINT or SIGTERM. Success means that
// all is durable. EBUSY if another process holds the device.
Status Serve(const Settings& settings, const ServeOptions& options);

}  // namespace evfs
