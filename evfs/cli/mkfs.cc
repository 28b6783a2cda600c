#include <unistd.h>

#include <algorithm>
#include <optional>

#include "evfs/base/log.h"
#include "evfs/bdev/device_name.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/offline.h"

namespace evfs::cli {

Result<int> MkfsCommand(const SettingFlags& flags, const MkfsFlags& mkfs) {
  TRY_ASSIGN(const Settings settings, ReadCheckedSettings(flags));
  TRY(CheckWritable(settings));
  const std::string& device = settings.device;
  const std::optional<std::string> path = DevicePath(device);
  const bool missing = path && access(path->c_str(), F_OK) != 0 && errno == ENOENT;
  if (missing && Absolute(*path).starts_with("/dev/") &&
      !Absolute(*path).starts_with("/dev/shm/")) {
    return Fail(ENOENT, "{} does not exist; find the device's name with 'lsblk'", device);
  }

  std::optional<uint64_t> size_bytes;
  if (!mkfs.size.empty()) {
    TRY_ASSIGN(size_bytes, ParseSize("--size", mkfs.size));
  } else if (missing) {
    size_bytes = kDefaultImageBytes;
  }
  const auto is_control = [](unsigned char byte) { return std::iscntrl(byte) != 0; };
  if (mkfs.label.size() > fs::kMaxVolumeLabelBytes || std::ranges::any_of(mkfs.label, is_control)) {
    return Fail(EINVAL, "--label must be one line of at most {} bytes, with no control characters",
                fs::kMaxVolumeLabelBytes);
  }
  FailPastFileSizeLimit();
  TRY(FormatDevice(settings, {size_bytes, mkfs.force, mkfs.sparse, mkfs.label}));
  fmt::print("Made an EvFS volume{} on {}\n", size_bytes ? " of " + FormatSize(*size_bytes) : "",
             device);
  return 0;
}

}  // namespace evfs::cli
