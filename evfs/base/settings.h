// What the user can set, and how it is read. A flag beats a variable, which beats the file in
// EVFS_CONF. An empty value counts as unset. Every failure is EINVAL, with a message that names the
// setting, and for a file its line.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evfs/base/log.h"
#include "evfs/base/poller_id.h"
#include "evfs/base/result.h"
#include "evfs/base/sizes.h"

namespace evfs {

inline constexpr uint64_t kMinCacheBytes = uint64_t{4} << 20;
inline constexpr uint64_t kMaxCacheBytes = uint64_t{4} << 40;

struct Settings {
  std::string device;
  // Empty for the build's default.
  std::string driver;
  uint64_t cache_bytes = 0;
  uint32_t dirty_percent = 20;
  // The path of SPDK's JSON configuration, for "bdev:NAME".
  std::string spdk_conf = {};
  // The user's word that a device which cannot flush keeps its cache through a power cut.
  bool device_cache_safe = false;
  uint32_t pollers = 1;
  // The processor that each poller is pinned to. Empty if they are not pinned.
  std::vector<int> cpus = {};
  LogLevel log_level = LogLevel::kInfo;
  // How long a poller stays awake after any work, or INT64_MAX for ever. Without it, that depends
  // on the work.
  std::optional<int64_t> spin_ns = {};
  // Whether mappings are filled on demand, where the system allows that.
  bool paging = true;
  // Its members may attach too.
  std::optional<gid_t> group = {};
  bool read_only = false;
};

// What the command line gave. Empty for a flag that was left out.
struct SettingFlags {
  std::string device = {};
  std::string driver = {};
  std::string cache = {};
  std::string dirty_ratio = {};
  std::string mount = {};
  std::string pollers = {};
  std::string cpus = {};
  std::string log_level = {};
  std::string spin = {};
  std::string group = {};
  std::string read_only = {};
};

struct MountSetting {
  std::string device;
  std::string path;
  // "FILE:LINE" if the device comes from the settings file, and otherwise empty.
  std::string origin;
};

// An engine's settings. The device is empty if nothing names one, and its name is not checked. All
// of the settings file is, whichever part of it applies.
Result<Settings> ReadSettings(const SettingFlags& flags);

// The device alone, for commands that start no engine. Fails if the file leaves a choice.
Result<std::string> ReadDevice(const SettingFlags& flags);

// SPDK's configuration for this device, or empty.
Result<std::string> ReadSpdkConf(const std::string& device);

// All that a program would see. Empty if nothing names a device.
Result<std::vector<MountSetting>> ReadMounts(const SettingFlags& flags);

// For a process that is about to start programs: makes each flag a variable.
void ExportFlags(const SettingFlags& flags);
// For one that is about to become an engine: leaves variables that give `settings` with no file.
void ExportSettings(const Settings& settings);

// Where the volume appears: an absolute path other than "/", with no doubled or final slash.
Result<std::string> ReadMount(const SettingFlags& flags);

}  // namespace evfs
