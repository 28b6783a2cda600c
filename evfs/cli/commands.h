// The subcommands of `evfs`, one in each file. Each returns the process's exit status, or a failure
// for main() to print.
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/settings.h"

namespace evfs::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitNoEngine = 3;
// fsck has the exit statuses of e2fsck.
inline constexpr int kExitFsckUsage = 16;

struct MkfsFlags {
  std::string size;
  bool force = false;
  bool sparse = false;
  std::string label;
};

struct MountFlags {
  std::string folder;
  bool foreground = false;
  bool allow_other = false;
  bool kernel_cache = false;
  bool exclusive = false;
  // Each is a list as for mount -o.
  std::vector<std::string> options;
  // Only check the arguments.
  bool fake = false;
};

enum class StatusForm : uint8_t { kText, kJson, kPrometheus };

struct ServeFlags {
  bool background = false;
  // This process is the engine that StartEngine() made.
  bool detached = false;
};

struct TopFlags {
  double interval_seconds = 1;
  // 0 for no end.
  uint64_t count = 0;
};

// Has a write past `ulimit -f` fail, where it would end the process. Not for one that starts
// others.
inline void FailPastFileSizeLimit() { std::signal(SIGXFSZ, SIG_IGN); }

Result<int> BackupCommand(const SettingFlags& flags, const std::string& image);
Result<int> DoctorCommand(const SettingFlags& flags);
int FsckCommand(const SettingFlags& flags, bool repair);
Result<int> GrowCommand(const SettingFlags& flags, const std::string& size);
Result<int> InfoCommand(const SettingFlags& flags, bool json);
Result<int> MkfsCommand(const SettingFlags& flags, const MkfsFlags& mkfs);
Result<int> MountCommand(SettingFlags flags, MountFlags mount);
Result<int> RunCommand(const SettingFlags& flags, const std::vector<std::string>& command);
Result<int> ServeCommand(const SettingFlags& flags, const ServeFlags& serve);
Result<int> StatusCommand(const SettingFlags& flags, StatusForm form);
Result<int> StopCommand(const SettingFlags& flags, bool if_idle);
Result<int> TopCommand(const SettingFlags& flags, const TopFlags& top);

}  // namespace evfs::cli
