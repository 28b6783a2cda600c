#include "evfs/cli/paths.h"

#include <fmt/format.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "evfs/base/log.h"
#include "evfs/base/version.h"
#include "evfs/bdev/device_name.h"
#include "evfs/bdev/open_device.h"
#include "evfs/blob/drivers.h"
#include "evfs/fs/log/format.h"

namespace evfs::cli {
namespace {

bool IsAbsolute(const char* path) { return path != nullptr && path[0] == '/'; }

bool IsDeviceFile(const DeviceName& name) {
  struct stat info = {};
  if (stat(name.target.c_str(), &info) != 0) return false;
  return S_ISREG(info.st_mode) || S_ISBLK(info.st_mode) ||
         (S_ISCHR(info.st_mode) && name.kind == DeviceKind::kPmem);
}

}  // namespace

Result<std::string> DefaultImagePath() {
  if (const char* data = getenv("XDG_DATA_HOME"); IsAbsolute(data)) {
    return std::string(data) + "/evfs/default.img";
  }
  const char* home = getenv("HOME");
  if (const passwd* user = IsAbsolute(home) ? nullptr : getpwuid(geteuid())) home = user->pw_dir;
  if (!IsAbsolute(home)) {
    return Fail(ENOENT, "no device is named and HOME is not set; set EVFS_DEVICE");
  }
  return std::string(home) + "/.local/share/evfs/default.img";
}

Result<std::string> FindDevice(const SettingFlags& flags) {
  TRY(ReadCheckedMounts(flags));
  TRY_ASSIGN(std::string device, ReadDevice(flags));
  if (device.empty()) {
    TRY_ASSIGN(device, DefaultImagePath());
    if (access(device.c_str(), F_OK) != 0) {
      return Fail(ENODEV, "no device is named and {} does not exist; name one, or set EVFS_DEVICE",
                  device);
    }
  }
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(device));
  // Opening would fail on a device that an engine holds, but it best explains a bad path.
  if (name.has_path() && !IsDeviceFile(name)) TRY(OpenDevice(device));
  return AbsoluteDeviceName(device);
}

Result<Settings> ReadCheckedSettings(const SettingFlags& flags) {
  TRY_ASSIGN(Settings settings, ReadSettings(flags));
  TRY(MakeDriver(settings.driver));
  return settings;
}

Status CheckWritable(const Settings& settings) {
  if (!settings.read_only) return {};
  return Fail(EROFS,
              "this would write {}, which EVFS_READ_ONLY or read_only forbids; turn that off",
              settings.device);
}

Result<std::vector<MountSetting>> ReadCheckedMounts(const SettingFlags& flags) {
  TRY_ASSIGN(std::vector<MountSetting> mounts, ReadMounts(flags));
  for (const MountSetting& mount : mounts) {
    const Status named = CheckDeviceName(mount.device);
    if (!named.ok() && !mount.origin.empty()) {
      return Fail(named.code(), "{}: {}", mount.origin, named.message());
    }
    TRY(named);
  }
  return mounts;
}

std::string DescribeVersion() {
  return fmt::format("EvFS {}.{}.{} (drivers: {}; volume format {})", kMajorVersion, kMinorVersion,
                     kPatchVersion, fmt::join(BuiltDrivers(), ", "), fs::kFormatVersion);
}

Result<std::string> FindLibrary() {
  TRY_ASSIGN(const std::string program, ProgramPath());
  const std::string library = program.substr(0, program.rfind('/')) + "/libevfs.so";
  if (access(library.c_str(), R_OK) != 0) {
    return Fail(errno, "cannot read {}: {}; keep it in the same folder as evfs", library,
                strerror(errno));
  }
  if (library.find_first_of(" :") != std::string::npos) {
    return Fail(EINVAL, "LD_PRELOAD cannot name {:?}; move EvFS to a path with no space or colon",
                library);
  }
  return library;
}

Result<std::string> ProgramPath() {
  std::array<char, PATH_MAX> path;
  const ssize_t length = readlink("/proc/self/exe", path.data(), path.size());
  if (length < 0)
    return Fail(errno, "cannot read /proc/self/exe: {}; mount /proc", strerror(errno));
  return std::string(path.data(), length);
}

void MakePathVariablesAbsolute() {
  for (const char* name : {"EVFS_RUNTIME_DIR", "EVFS_SPDK_CONF", "EVFS_CONF", "CEPH_CONF"}) {
    const char* path = getenv(name);
    if (path != nullptr && path[0] != '\0') setenv(name, Absolute(path).c_str(), 1);
  }
}

std::string Absolute(const std::string& path) {
  std::array<char, PATH_MAX> folder;
  if (IsAbsolute(path.c_str()) || getcwd(folder.data(), folder.size()) == nullptr) return path;
  return fmt::format("{}{}{}", folder.data(), folder[1] == '\0' ? "" : "/", path);
}

}  // namespace evfs::cli
