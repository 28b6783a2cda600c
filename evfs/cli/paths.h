// Where the command finds its volume and its own files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/settings.h"
#include "evfs/base/units.h"

namespace evfs::cli {

inline constexpr uint64_t kDefaultImageBytes = 4 * kGiB;

// The image in the user's data folder, for when nothing names a device. It may not exist.
Result<std::string> DefaultImagePath();

// The device that the user named, or else the default image. Any path in it is absolute and exists.
Result<std::string> FindDevice(const SettingFlags& flags);

// ReadSettings(), with a driver that this build has.
Result<Settings> ReadCheckedSettings(const SettingFlags& flags);

// For a command that changes the device.
Status CheckWritable(const Settings& settings);
// ReadMounts(), with names of devices that are well formed.
Result<std::vector<MountSetting>> ReadCheckedMounts(const SettingFlags& flags);

// The release, the drivers and the format, in one line.
std::string DescribeVersion();

// The libevfs.so that belongs to this program.
Result<std::string> FindLibrary();

// The evfs-exec that belongs to a library.
inline std::string StarterOf(const std::string& library) {
  return library.substr(0, library.rfind('/')) + "/evfs-exec";
}

// The absolute path of this program.
Result<std::string> ProgramPath();

// For the processes that this one starts, which may work in another folder.
void MakePathVariablesAbsolute();

// `path` unchanged if the working directory is unknown.
std::string Absolute(const std::string& path);

}  // namespace evfs::cli
