#include "evfs/bdev/open_device.h"

#include "evfs/base/log.h"
#include "evfs/bdev/claimed_device.h"
#include "evfs/bdev/device_file.h"
#include "evfs/bdev/lone_device.h"
#include "evfs/bdev/mirror_device.h"
#include "evfs/bdev/pmem_device.h"
#include "evfs/bdev/spdk_device.h"
#include "evfs/bdev/uring_device.h"

namespace evfs {
namespace {

Result<std::unique_ptr<Device>> OnFile(const DeviceName& name, Result<LockedFile> file,
                                       bool formatting) {
  TRY(file.status());
  // A file's lock reaches all who can reach the file. A disk may be shared with other machines.
  const bool disk = !file->is_image && !file->is_dax;
  const uint64_t lock_id = file->LockId();
  TRY_ASSIGN(std::unique_ptr<Device> device,
             name.kind == DeviceKind::kPmem
                 ? MakePmemDevice(name, std::move(*file))
                 : MakeUringDevice(std::move(file->fd), RoundDown(file->size_bytes, kPageBytes)));
  if (disk) device = MakeClaimedDevice(std::move(device), lock_id);
  return MakeLoneDevice(std::move(device), formatting);
}

Result<std::unique_ptr<Device>> OnSpdk(const DeviceName& name,
                                       [[maybe_unused]] const DeviceOptions& options,
                                       [[maybe_unused]] bool formatting,
                                       [[maybe_unused]] bool must_be_blank) {
#ifdef EVFS_HAVE_SPDK
  TRY_ASSIGN(spdk::SpdkDevices made, spdk::MakeSpdkDevices(name, options, must_be_blank));
  std::vector<MirrorMember>& members = made.members;
  for (MirrorMember& member : members) {
    member.device = MakeClaimedDevice(std::move(member.device), made.lock_id);
  }
  if (members.size() == 1) return MakeLoneDevice(std::move(members[0].device), formatting);
  return MakeMirror(std::move(members), options.read_age, formatting);
#else
  return Fail(ENOTSUP, "{} needs SPDK, which this build lacks; build with 'make SPDK_DIR=DIR'",
              name.text);
#endif
}

}  // namespace

Result<std::unique_ptr<Device>> OpenDevice(const std::string& text, const DeviceOptions& options) {
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(text));
  return name.has_path() ? OnFile(name, OpenLocked(name), false)
                         : OnSpdk(name, options, false, false);
}

Result<std::unique_ptr<Device>> OpenBlankDevice(const std::string& text,
                                                std::optional<uint64_t> size_bytes, bool force,
                                                const DeviceOptions& options) {
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(text));
  if (name.has_path())
    return OnFile(name, OpenLockedBlank(name, size_bytes, force, options.sparse), true);
  if (size_bytes) return SizeIsFixed(text);
  if (options.sparse) return CannotBeSparse(text);
  return OnSpdk(name, options, true, !force);
}

}  // namespace evfs
