#include <unistd.h>

#include <filesystem>

#include "evfs/base/log.h"
#include "evfs/bdev/device_name.h"
#include "evfs/cli/background.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/mount_options.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/control.h"

namespace evfs::cli {
namespace {

namespace fs = std::filesystem;

Result<std::string> FindFolder(const std::string& given) {
  std::error_code error;
  const fs::path folder = fs::canonical(given, error);
  if (!error && fs::is_directory(folder, error)) return folder.string();
  if (error.value() == ENOTCONN) {
    return Fail(ENOTCONN, "the mount on {0} has died; run 'fusermount3 -u {0}' first", given);
  }
  return Fail(ENOTDIR, "cannot mount on {}: {}; name a folder that exists", given,
              error ? error.message() : strerror(ENOTDIR));
}

// The mount's process would wait for itself whenever it looked for such a path.
Status CheckNotHidden(const std::string& path, const std::string& folder) {
  std::error_code ignored;
  for (const std::string& form : {path, fs::weakly_canonical(path, ignored).string()}) {
    if (!form.starts_with(folder == "/" ? folder : folder + "/")) continue;
    return Fail(EINVAL, "a mount on {} would hide {}, which it needs; choose another folder",
                folder, path);
  }
  return {};
}

}  // namespace

Result<int> MountCommand(SettingFlags flags, MountFlags mount) {
  TRY_ASSIGN(const std::string for_kernel, ApplyMountOptions(flags, mount));
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  TRY_ASSIGN(const std::string folder, FindFolder(mount.folder));
  TRY_ASSIGN(const std::string program, ProgramPath());
  TRY_ASSIGN(const std::string log_path, EngineLogPath(settings.device));
  for (const std::string& needed : {DevicePath(settings.device).value_or(""), program, log_path}) {
    TRY(CheckNotHidden(needed, folder));
  }
  const std::string server = program.substr(0, program.rfind('/')) + "/evfs-fuse";
  if (access(server.c_str(), X_OK) != 0) {
    return Fail(errno, "cannot run {}: {}; install libfuse3-dev and build EvFS again", server,
                strerror(errno));
  }
  if (mount.fake) return 0;
  TRY(StartEngine(settings));

  // For any engine that the mount has to start later.
  ExportSettings(settings);
  MakePathVariablesAbsolute();
  unsetenv("LD_PRELOAD");
  const std::string options =
      for_kernel + (settings.read_only ? "ro" : "rw") + (mount.allow_other ? ",allow_other" : "");
  std::vector<const char*> arguments = {server.c_str(), settings.device.c_str(), folder.c_str(),
                                        options.c_str()};
  if (mount.foreground) arguments.push_back("--foreground");
  if (mount.kernel_cache) arguments.push_back("--kernel-cache");
  if (mount.exclusive) arguments.push_back("--exclusive");
  arguments.push_back(nullptr);
  execv(server.c_str(), const_cast<char**>(arguments.data()));
  return Fail(errno, "cannot run {}: {}; build EvFS again", server, strerror(errno));
}

}  // namespace evfs::cli
