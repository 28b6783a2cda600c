#include "evfs/bdev/open_device.h"

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/claimed_device.h"
#include "evfs/bdev/device_file.h"
#include "evfs/bdev/file_device.h"
#include "evfs/bdev/forwarding_device.h"
#include "evfs/bdev/lone_device.h"
#include "evfs/bdev/mirror_device.h"
#include "evfs/bdev/pmem_device.h"
#include "evfs/bdev/rbd_device.h"
#include "evfs/bdev/read_only_device.h"
#include "evfs/bdev/spdk_device.h"

namespace evfs {
namespace {

// A device that has no path can be read only once the driver runs. `bare` lies beneath the claim,
// so that a refusal does not wait for that to run out.
class MustBeBlank final : public ForwardingDevice {
 public:
  MustBeBlank(std::unique_ptr<Device> device, Device& bare)
      : ForwardingDevice(std::move(device)), bare_(bare) {}

  Task<Status> Connect() override {
    if (!checked_) CO_TRY(co_await Check());
    checked_ = true;
    co_return co_await device_->Connect();
  }

 private:
  Task<Status> Check() {
    CO_TRY(co_await bare_.Connect());
    const PageBuffer zone(std::min(kSignatureZoneBytes, size_bytes()));
    const iovec buffer = zone.as_iovec();
    for (const uint64_t offset_bytes : {uint64_t{0}, size_bytes() - zone.size()}) {
      CO_TRY(co_await bare_.Read(offset_bytes, std::span(&buffer, 1)));
      if (!IsAllZero(zone.bytes())) co_return HoldsData("the device");
    }
    co_return Status();
  }

  Device& bare_;
  bool checked_ = false;
};

enum class Purpose : uint8_t { kUse, kFormat, kFormatIfBlank };

// For a device that other machines may reach.
std::unique_ptr<Device> Shared(std::unique_ptr<Device> device, uint64_t lock_id, bool read_only,
                               Purpose purpose) {
  Device& bare = *device;
  device = MakeClaimedDevice(std::move(device), lock_id);
  if (purpose == Purpose::kFormatIfBlank)
    return std::make_unique<MustBeBlank>(std::move(device), bare);
  return read_only ? MakeWatchedDevice(std::move(device)) : std::move(device);
}

Result<std::unique_ptr<Device>> OnFile(const DeviceName& name, Result<LockedFile> file,
                                       Purpose purpose) {
  TRY(file.status());
  // A file's lock reaches all who can reach the file. A disk may be shared with other machines.
  const bool disk = !file->is_image && !file->is_dax;
  const bool read_only = file->read_only;
  const uint64_t lock_id = file->LockId();
  TRY_ASSIGN(std::unique_ptr<Device> device,
             name.kind == DeviceKind::kPmem
                 ? MakePmemDevice(name, std::move(*file))
                 : MakeFileDevice(std::move(file->fd), RoundDown(file->size_bytes, kPageBytes)));
  if (disk) device = Shared(std::move(device), lock_id, read_only, purpose);
  return MakeLoneDevice(std::move(device), purpose != Purpose::kUse);
}

Result<std::unique_ptr<Device>> OnRbd(const DeviceName& name, [[maybe_unused]] bool read_only,
                                      [[maybe_unused]] Purpose purpose) {
#ifdef EVFS_HAVE_RBD
  if (!name.snapshot.empty() && !read_only) {
    return Fail(EROFS, "{} is a snapshot; add --read-only, or make an image of it with 'rbd clone'",
                name.text);
  }
  TRY_ASSIGN(std::unique_ptr<Device> device, OpenRbdDevice(name, read_only));
  if (name.snapshot.empty()) device = Shared(std::move(device), 0, read_only, purpose);
  return MakeLoneDevice(std::move(device), purpose != Purpose::kUse);
#else
  return Fail(ENOTSUP,
              "{} needs librbd, which this build lacks; install librbd-dev and build again",
              name.text);
#endif
}

Result<std::unique_ptr<Device>> OnSpdk(const DeviceName& name,
                                       [[maybe_unused]] const DeviceOptions& options,
                                       [[maybe_unused]] Purpose purpose) {
#ifdef EVFS_HAVE_SPDK
  TRY_ASSIGN(spdk::SpdkDevices made, spdk::MakeSpdkDevices(name, options));
  std::vector<MirrorMember>& members = made.members;
  for (MirrorMember& member : members) {
    member.device = Shared(std::move(member.device), made.lock_id, options.read_only, purpose);
  }
  const bool formatting = purpose != Purpose::kUse;
  if (members.size() == 1) return MakeLoneDevice(std::move(members[0].device), formatting);
  return MakeMirror(std::move(members), options.read_age, formatting);
#else
  return Fail(ENOTSUP, "{} needs SPDK, which this build lacks; build with 'make SPDK_DIR=DIR'",
              name.text);
#endif
}

Result<std::unique_ptr<Device>> WithoutPath(const DeviceName& name, const DeviceOptions& options,
                                            Purpose purpose) {
  return name.kind == DeviceKind::kRbd ? OnRbd(name, options.read_only, purpose)
                                       : OnSpdk(name, options, purpose);
}

}  // namespace

Result<std::unique_ptr<Device>> OpenDevice(const std::string& text, const DeviceOptions& options) {
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(text));
  TRY_ASSIGN(std::unique_ptr<Device> device,
             name.has_path() ? OnFile(name, OpenLocked(name, options.read_only), Purpose::kUse)
                             : WithoutPath(name, options, Purpose::kUse));
  return options.read_only ? MakeOverlayDevice(std::move(device)) : std::move(device);
}

Result<std::unique_ptr<Device>> OpenBlankDevice(const std::string& text,
                                                std::optional<uint64_t> size_bytes, bool force,
                                                const DeviceOptions& options) {
  TRY_ASSIGN(const DeviceName name, ParseDeviceName(text));
  if (name.has_path())
    return OnFile(name, OpenLockedBlank(name, size_bytes, force, options.sparse), Purpose::kFormat);
  if (size_bytes) return SizeIsFixed(text);
  if (options.sparse) return CannotBeSparse(text);
  return WithoutPath(name, options, force ? Purpose::kFormat : Purpose::kFormatIfBlank);
}

}  // namespace evfs
