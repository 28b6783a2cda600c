#include "evfs/base/sizes.h"
#include "evfs/bdev/device_file.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/served_volume.h"
#include "evfs/engine/offline.h"

namespace evfs::cli {
namespace {

// The image is enlarged here, since that could hold a poller for long.
Result<std::pair<uint64_t, uint64_t>> GrowServed(const std::string& device, const VolumeInfo& info,
                                                 std::optional<uint64_t> size_bytes) {
  Result<uint64_t> grown = uint64_t{0};
  const Status possible =
      CheckGrowth(info.size_bytes, info.max_size_bytes, size_bytes.value_or(info.size_bytes));
  if (info.read_only)
    return Fail(EROFS, "cannot grow {}: its engine is read-only; stop that first", device);
  if (possible.ok()) {
    TRY(EnlargeImage(device, size_bytes.value_or(0)));
    grown = GrowThroughEngine(device, size_bytes);
    if (grown.ok()) return std::pair(info.size_bytes, *grown);
  }
  const Status failure = possible.ok() ? grown.status() : possible;
  return Fail(failure.code(), "cannot grow {}: {}", device, failure.message());
}

}  // namespace

Result<int> GrowCommand(const SettingFlags& flags, const std::string& size) {
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  TRY(CheckWritable(settings));
  std::optional<uint64_t> size_bytes;
  if (!size.empty()) {
    TRY_ASSIGN(size_bytes, ParseSize("--size", size));
  }
  FailPastFileSizeLimit();
  TRY_ASSIGN(const ServedVolume served, FindServedVolume(settings.device));
  TRY_ASSIGN(const auto sizes, served.lock ? GrowDevice(settings, size_bytes)
                                           : GrowServed(settings.device, served.info, size_bytes));
  if (sizes.first != sizes.second) {
    fmt::print("Grew {} from {} to {}\n", settings.device, FormatSize(sizes.first),
               FormatSize(sizes.second));
  } else if (size_bytes) {
    fmt::print("{} has {} already\n", settings.device, FormatSize(sizes.first));
  } else {
    return Fail(ENOSPC,
                "{} has {} and fills its device already; enlarge that first, or give --size",
                settings.device, FormatSize(sizes.first));
  }
  return 0;
}

}  // namespace evfs::cli
