#include "evfs/bdev/open_device.h"

#include "evfs/base/log.h"
#include "evfs/bdev/device_file.h"
#include "evfs/bdev/pmem_device.h"
#include "evfs/bdev/spdk_device.h"
#include "evfs/bdev/uring_device.h"

namespace evfs {
namespace {

Result<std::unique_ptr<Device>> OnFile(const DeviceName& name, Result<LockedFile> file) {
  TRY(file.status());
  if (name.kind == DeviceKind::kPmem) return MakePmemDevice(name, std::move(*file));
  return MakeUringDevice(std::move(file->fd), RoundDown(file->size_bytes, kPageBytes));
}

Result<std::unique_ptr<Device>> OnSpdk(const DeviceName& name,
                                       [[maybe_unused]] const DeviceOptions& options,
                                       [[maybe_unused]] bool must_be_blank) {
#ifdef EVFS_HAVE_SPDK
  return spdk::MakeSpdkDevice(name, options, must_be_blank);
#else
  return Fail(ENOTSUP, "{} needs SPDK, which this build lacks; build with 'make SPDK_DIR=DIR'",
              name.text);
#endif
}

}  // namespace

Result<std::unique_ptr<Device>> OpenDevice(const std::string& text, const DeviceOptions& options) {
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(text));
  return name.has_path() ? OnFile(name, OpenLocked(name)) : OnSpdk(name, options, false);
}

Result<std::unique_ptr<Device>> OpenBlankDevice(const std::string& text,
                                                std::optional<uint64_t> size_bytes, bool force,
                                                const DeviceOptions& options) {
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(text));
  if (name.has_path()) return OnFile(name, OpenLockedBlank(name, size_bytes, force));
  if (size_bytes) return SizeIsFixed(text);
  return OnSpdk(name, options, !force);
}

}  // namespace evfs
