#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/control.h"

namespace evfs::cli {

namespace {

Status Stop(const SettingFlags& flags) {
  TRY_ASSIGN(const std::string device, FindDevice(flags));
  return EngineLock::AskOrTake(device, [&device] { return StopEngine(device); }).status();
}

}  // namespace

Result<int> StopCommand(const SettingFlags& flags) {
  TRY_ASSIGN(const std::vector<MountSetting> mounts, ReadMounts(flags));
  if (const Result<std::string> named = ReadDevice(flags); named.ok()) {
    // Without a default image there is no engine for it.
    if (Status stopped = Stop(flags); stopped.code() != ENODEV || !named->empty()) TRY(stopped);
    return 0;
  }
  // The settings file has several mounts, and none is chosen.
  int exit_status = 0;
  for (const MountSetting& mount : mounts) {
    if (const Status stopped = Stop({.device = mount.device}); !stopped.ok()) {
      LogLine(stopped.message());
      exit_status = kExitFailure;
    }
  }
  return exit_status;
}

}  // namespace evfs::cli
