#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/control.h"

namespace evfs::cli {

Result<int> StopCommand(const SettingFlags& flags) {
  const Result<std::string> device = FindDevice(flags);
  // Without a default image there is no engine for it.
  if (device.code() == ENODEV && ReadDevice(flags).empty()) return 0;
  TRY(device);
  TRY(EngineLock::AskOrTake(*device, [&device] { return StopEngine(*device); }));
  return 0;
}

}  // namespace evfs::cli
