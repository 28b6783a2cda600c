#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "evfs/base/log.h"
#include "evfs/bdev/device_name.h"
#include "evfs/cli/background.h"
#include "evfs/cli/child.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/control.h"
#include "evfs/engine/offline.h"

namespace evfs::cli {
namespace {

// A driver takes over its process, so the formatting happens in a child.
bool FormatInChild(const Settings& settings) {
  const sighandler_t inherited_action = signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child == 0) {
    const Status formatted = FormatDevice(settings, {kDefaultImageBytes});
    if (!formatted.ok()) LogLine(formatted.message());
    exit(formatted.ok() ? 0 : kExitFailure);
  }
  int status = -1;
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  signal(SIGCHLD, inherited_action);
  return status == 0;
}

// The image gets its name only when whole, so a racing or killed run never leaves half of one.
Status EnsureDefaultImage(Settings settings) {
  TRY_ASSIGN(const std::string image, DefaultImagePath());
  if (access(image.c_str(), F_OK) == 0) return {};
  const auto cannot_make = [&image](const std::string& cause) {
    return Fail(EIO, "cannot make {}: {}; name another volume with --device", image, cause);
  };
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(image).parent_path(), error);
  if (error) return cannot_make(error.message());

  settings.device = fmt::format("{}.{}.new", image, getpid());
  Status made;
  if (!FormatInChild(settings)) {
    made = cannot_make("formatting failed");
  } else if (link(settings.device.c_str(), image.c_str()) == 0) {
    LogAt(LogLevel::kInfo, "made the default volume {} ({})", image,
          FormatSize(kDefaultImageBytes));
  } else if (errno != EEXIST) {
    made = cannot_make(strerror(errno));
  }
  unlink(settings.device.c_str());
  return made;
}

void ExportLibrary(const std::string& library) {
  MakePathVariablesAbsolute();
  const char* inherited = getenv("LD_PRELOAD");
  std::string preload = inherited != nullptr ? inherited : "";
  if (preload.find(library) == std::string::npos) preload += (preload.empty() ? "" : ":") + library;
  setenv("LD_PRELOAD", preload.c_str(), 1);
}

// An engine that has left in order has made everything durable already.
Status Sync(const std::string& device) {
  TRY_ASSIGN(const auto lock, EngineLock::AskOrTake(device, [&] { return SyncEngine(device); }));
  if (!lock || !lock->unsynced()) return {};
  TRY_ASSIGN(const std::string log_path, EngineLogPath(device));
  return Fail(EIO, "the engine for {} died, so writes that were not synced may be lost; see {}",
              device, log_path);
}

// The settings of the mount's engine, with a device that exists.
Result<Settings> Prepare(SettingFlags flags, const MountSetting& mount,
                         const std::vector<MountSetting>& all) {
  flags.device = mount.device;
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  for (const MountSetting& other : all) {
    if (!DevicePath(settings.device).value_or("").starts_with(other.path + "/")) continue;
    return Fail(EINVAL, "the mount {} would hide {} device {}; choose another{}", other.path,
                &other == &mount ? "its own" : "the", settings.device,
                other.origin.empty() ? " with --mount" : "");
  }
  return settings;
}

}  // namespace

Result<int> RunCommand(const SettingFlags& flags, const std::vector<std::string>& command) {
  if (command.empty()) {
    Log("no program to run; give one after --, as in 'evfs run -- ls /evfs'");
    return kExitUsage;
  }
  TRY_ASSIGN(const std::string library, FindLibrary());
  SettingFlags resolved = flags;
  TRY_ASSIGN(std::vector<MountSetting> mounts, ReadCheckedMounts(flags));
  if (mounts.empty()) {
    TRY_ASSIGN(const Settings settings, ReadCheckedSettings(flags));
    if (!settings.read_only) TRY(EnsureDefaultImage(settings));
    TRY_ASSIGN(resolved.device, DefaultImagePath());
    TRY_ASSIGN(mounts, ReadMounts(resolved));
  }
  std::vector<Settings> engines;
  for (const MountSetting& mount : mounts) {
    TRY_ASSIGN(engines.emplace_back(), Prepare(flags, mount, mounts));
  }
  // Flags become variables, for the command and for any engine that it has to start.
  if (mounts.front().origin.empty()) {
    resolved.device = engines.front().device;
    resolved.mount = mounts.front().path;
  }
  ExportFlags(resolved);
  for (const Settings& settings : engines) TRY(StartEngine(settings));

  for (const MountSetting& mount : mounts) {
    std::error_code error;
    if (std::filesystem::is_empty(mount.path, error) || error) continue;
    Log("the kernel has files at {}, which the mount hides; a program without the library may have "
        "left them",
        mount.path);
  }
  ExportLibrary(library);
  TRY_ASSIGN(const int status, RunChild(StarterOf(library), command));
  bool durable = true;
  for (const Settings& settings : engines) {
    const Status synced = Sync(settings.device);
    if (!synced.ok()) LogLine(synced.message());
    durable = durable && synced.ok();
  }
  if (WIFSIGNALED(status)) DieBySignal(WTERMSIG(status));
  return status == 0 && !durable ? kExitFailure : WEXITSTATUS(status);
}

}  // namespace evfs::cli
