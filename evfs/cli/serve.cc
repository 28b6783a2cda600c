#include "evfs/engine/serve.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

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

// Tells a service manager, as sd_notify() does.
void NotifyReady() {
  const char* variable = getenv("NOTIFY_SOCKET");
  if (variable == nullptr) return;
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = std::string_view(variable).copy(address.sun_path, sizeof(address.sun_path));
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  constexpr std::string_view kReady = "READY=1";
  const UniqueFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (sendto(sender.get(), kReady.data(), kReady.size(), 0, reinterpret_cast<sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + length) < 0) {
    Log("cannot tell the service manager at {}: {}; check NOTIFY_SOCKET", variable,
        strerror(errno));
  }
}

Status ServeInForeground(const Settings& settings) {
  TRY_ASSIGN(EngineLock lock, EngineLock::TakeOver(settings.device));
  RaiseDescriptorLimit();
  const auto on_ready = [&] {
    lock.SetUnsynced(true);
    NotifyReady();
    LogAt(LogLevel::kInfo, "ready; stop with Ctrl-C or 'evfs stop {}'", settings.device);
  };
  TRY(Serve(settings, {.leave_when_unused = false, .on_ready = on_ready, .on_folder_restored = [&] {
                         lock.Restore(settings.device);
                       }}));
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
