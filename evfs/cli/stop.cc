#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/status_json.h"
#include "evfs/engine/control.h"

namespace evfs::cli {

namespace {

Status Stop(const SettingFlags& flags, bool if_idle) {
  TRY_ASSIGN(const std::string device, FindDevice(flags));
  std::string programs;
  const auto ask = [&] {
    programs = NamePrograms(device);
    return if_idle ? StopIdleEngine(device, /*only_on_demand=*/false) : StopEngine(device);
  };
  Result<std::optional<EngineLock>> lock = EngineLock::AskOrTake(device, ask);
  if (if_idle && lock.code() == EBUSY) {
    return Fail(EBUSY, "{} is in use by {}, so its engine stays", device,
                programs.empty() ? "a program or a backup" : programs);
  }
  TRY(lock.status());
  if (lock->has_value()) {
    lock->reset();
    return EngineLock::CheckNoOtherHolder(device);
  }
  if (!if_idle && !programs.empty()) Log("cut off {}", programs);
  return {};
}

}  // namespace

Result<int> StopCommand(const SettingFlags& flags, bool if_idle) {
  TRY_ASSIGN(const std::vector<MountSetting> mounts, ReadMounts(flags));
  if (const Result<std::string> named = ReadDevice(flags); named.ok()) {
    // Without a default image there is no engine for it.
    if (Status stopped = Stop(flags, if_idle); stopped.code() != ENODEV || !named->empty())
      TRY(stopped);
    return 0;
  }
  // The settings file has several mounts, and none is chosen.
  int exit_status = 0;
  for (const MountSetting& mount : mounts) {
    if (const Status stopped = Stop({.device = mount.device}, if_idle); !stopped.ok()) {
      LogLine(stopped.message());
      exit_status = kExitFailure;
    }
  }
  return exit_status;
}

}  // namespace evfs::cli
