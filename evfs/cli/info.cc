#include "evfs/base/sizes.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/served_volume.h"
#include "evfs/engine/offline.h"

namespace evfs::cli {

Result<int> InfoCommand(const SettingFlags& flags, bool json) {
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  TRY_ASSIGN(const ServedVolume served, FindServedVolume(settings.device));
  TRY_ASSIGN(const VolumeInfo info, served.lock ? InspectDevice(settings) : served.info);
  const std::string id = fmt::format("{:016x}", info.id);
  const uint64_t used_bytes = info.total_bytes - info.free_bytes;
  if (json) {
    fmt::print("{}\n", Dump({{"device", settings.device},
                             {"label", info.label},
                             {"volume_id", id},
                             {"format", info.format},
                             {"size_bytes", info.size_bytes},
                             {"max_size_bytes", info.max_size_bytes},
                             {"total_bytes", info.total_bytes},
                             {"used_bytes", used_bytes},
                             {"free_bytes", info.free_bytes},
                             {"files", info.files},
                             {"running", !served.lock}}));
    return 0;
  }
  fmt::print("device  {}\nlabel   {:?}\nid      {}\nformat  {}\n", settings.device, info.label, id,
             info.format);
  fmt::print("size    {}, and can grow to {}\n", FormatSize(info.size_bytes),
             FormatSize(info.max_size_bytes));
  fmt::print("used    {} of {}\nfiles   {}\nengine  {}\n", FormatSize(used_bytes),
             FormatSize(info.total_bytes), info.files, served.lock ? "none" : "running");
  return 0;
}

}  // namespace evfs::cli
