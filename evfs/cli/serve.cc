#include "evfs/engine/serve.h"

#include <sys/resource.h>

#include "evfs/base/log.h"
#include "evfs/cli/background.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"

namespace evfs::cli {
namespace {

// The engine holds descriptors for each attached process.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Status ServeInForeground(const Settings& settings) {
  TRY_ASSIGN(const EngineLock lock, EngineLock::TakeUnlessServed(settings.device));
  RaiseDescriptorLimit();
  const auto on_ready = [&] {
    lock.SetUnsynced(true);
    LogAt(LogLevel::kInfo, "ready; stop with Ctrl-C or 'evfs stop {}'", settings.device);
  };
  TRY(Serve(settings, {.leave_when_unused = false, .on_ready = on_ready}));
  lock.SetUnsynced(false);
  return {};
}

}  // namespace

Result<int> ServeCommand(const SettingFlags& flags, const ServeFlags& serve) {
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  if (serve.detached) {
    TRY(ServeDetached(settings));
  } else if (serve.background) {
    TRY(StartEngine(settings));
  } else {
    TRY(ServeInForeground(settings));
  }
  return 0;
}

}  // namespace evfs::cli
