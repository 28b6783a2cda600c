#include "evfs/cli/mount_options.h"

#include <unistd.h>

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/base/settings_file.h"

namespace evfs::cli {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) != 0;
}

// A comma within double quotes is part of a value.
std::vector<std::string> Split(std::string_view list) {
  std::vector<std::string> options(1);
  bool quoted = false;
  for (const char letter : list) {
    if (letter == '"') {
      quoted = !quoted;
    } else if (letter == ',' && !quoted) {
      options.emplace_back();
    } else {
      options.back() += letter;
    }
  }
  return options;
}

Status Refuse(const std::string& option, std::string_view cause) {
  return Fail(EINVAL, "the option {:?} {}", option, cause);
}

Status ApplySetting(const std::string& option, size_t equals) {
  std::string key = option.substr(0, equals);
  // These are for mount(8).
  if (IsOneOf(key, {"user", "comment", "helper", "uhelper"})) return {};
  const bool known = key == "conf" || std::ranges::count(kSettingNames, key) != 0;
  if (!known || key == "device" || key == "mount")
    return Refuse(option, "is not one of EvFS's; see 'man evfs'");
  if (equals + 1 == option.size()) return Refuse(option, "has no value; give one, or leave it out");
  for (char& letter : key) letter = static_cast<char>(toupper(letter));
  setenv(("EVFS_" + key).c_str(), option.c_str() + equals + 1, 1);
  return {};
}

Status Apply(const std::string& option, SettingFlags& flags, MountFlags& mount,
             std::string& for_kernel) {
  if (option.starts_with("x-") || option.starts_with("X-")) return {};
  if (const size_t equals = option.find('='); equals != option.npos)
    return ApplySetting(option, equals);
  if (option == "ro") {
    flags.read_only = "yes";
  } else if (option == "allow_other") {
    mount.allow_other = true;
  } else if (option == "kernel_cache") {
    mount.kernel_cache = true;
  } else if (option == "exclusive") {
    mount.exclusive = true;
  } else if (IsOneOf(option, {"suid", "dev"}) && geteuid() != 0) {
    return Refuse(option, "is only for root; leave it out");
  } else if (IsOneOf(option, {"suid", "nosuid", "dev", "nodev", "exec", "noexec"})) {
    for_kernel += option + ",";
  } else if (IsOneOf(option, {"atime", "relatime", "strictatime", "diratime"})) {
    return Refuse(option,
                  "cannot be honoured, since reads never update the access time; use noatime");
  } else if (IsOneOf(option, {"sync", "dirsync"})) {
    return Refuse(option, "cannot be honoured; have programs use O_SYNC or fsync");
  } else if (option == "remount") {
    return Refuse(option, "cannot be honoured; unmount, run 'evfs stop', and mount again");
  } else if (!IsOneOf(option, {// These are true already. mount(8) adds the first by itself, so it
                               // overrides no setting.
                               "rw", "", "defaults", "async", "noatime", "nodiratime", "norelatime",
                               "default_permissions",
                               // These are for mount(8) and systemd.
                               "auto", "noauto", "user", "nouser", "users", "owner", "group",
                               "nofail", "_netdev"})) {
    return Refuse(option, "is not one of EvFS's; see 'man evfs'");
  }
  return {};
}

}  // namespace

Result<std::string> ApplyMountOptions(SettingFlags& flags, MountFlags& mount) {
  std::string for_kernel;
  for (const std::string& list : std::exchange(mount.options, {})) {
    for (const std::string& option : Split(list)) TRY(Apply(option, flags, mount, for_kernel));
  }
  return for_kernel;
}

}  // namespace evfs::cli
