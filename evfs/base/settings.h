// What the user can set, and how it is read. A flag beats a variable, and an empty variable counts
// as unset. Every failure is EINVAL, with a message that names the setting.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "evfs/base/result.h"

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
};

// What the command line gave. Empty for a flag that was left out.
struct SettingFlags {
  std::string device = {};
  std::string driver = {};
  std::string cache = {};
  std::string dirty_ratio = {};
  std::string mount = {};
};

// The engine's settings. The device is empty if nothing names one. Neither it nor the driver is
// checked.
Result<Settings> ReadSettings(const SettingFlags& flags);

// The device alone, for commands that start no engine.
std::string ReadDevice(const SettingFlags& flags);

// Where the volume appears: an absolute path other than "/", with no doubled or final slash.
Result<std::string> ReadMount(const SettingFlags& flags);

// A whole number of bytes, with an optional unit in any case: "4G", "4GiB" and "4 GB" are all 2^32.
// `setting` names the flag or variable for the message.
Result<uint64_t> ParseSize(std::string_view setting, std::string_view text);

// For people: "512 B", "4 GiB", "1.5 MiB".
std::string FormatSize(uint64_t bytes);

// Memory that this process may use: the machine's, or less if one of its control groups says so.
// `root` stands in for "/" in tests.
uint64_t UsableMemoryBytes(const std::string& root = "");

}  // namespace evfs
