#include "evfs/engine/offline.h"

#include <unistd.h>

#include <filesystem>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/random.h"
#include "evfs/bdev/device_file.h"
#include "evfs/bdev/open_device.h"
#include "evfs/blob/builtin_store.h"
#include "evfs/engine/host.h"
#include "evfs/fs/mount.h"

namespace evfs {
namespace {

using engine::Host;

Result<Host> OpenHost(Settings settings, bool read_only) {
  settings.read_only = read_only;
  return Host::Create(settings, OpenDevice(settings.device, engine::DeviceOptionsFor(settings)));
}

template <typename T>
Task<Status> Keep(Task<Result<T>> task, T& value) {
  CO_TRY_ASSIGN(value, co_await task);
  co_return Status();
}

Task<Status> FormatStore(Host& host, const fs::NewVolume& wanted) {
  CO_TRY_ASSIGN(const std::unique_ptr<BlobStore> store,
                co_await host.driver().Format(host.device()));
  const Status formatted = co_await fs::Format(*store, wanted);
  const Status closed = co_await store->Close();
  co_return formatted.ok() ? closed : formatted;
}

Status FormatOn(const Settings& settings, std::unique_ptr<Device> device,
                const std::string& label) {
  const fs::NewVolume wanted{RandomId(), geteuid(), getegid(), FileTimeNs(), label};
  TRY_ASSIGN(Host host, Host::Create(settings, std::move(device)));
  const Status status = host.Run(FormatStore(host, wanted));
  if (status.ok()) return status;
  return Fail(status.code(), "cannot format {}: {}", settings.device, status.message());
}

Task<Result<VolumeInfo>> Inspect(Device& device) {
  CO_TRY_ASSIGN(const std::unique_ptr<BlobStore> store, co_await blobstore::LoadReadOnly(device));
  fs::Damage damage(fs::Damage::Policy::kRefuse);
  const fs::VolumeOptions options;
  const fs::Progress silent;
  CO_TRY_ASSIGN(const fs::Loaded loaded, co_await fs::Load(*store, options, damage, silent));
  loaded.volume->journal.Start(loaded.log.location, std::nullopt, false);
  co_return DescribeVolume(*loaded.volume, loaded.format_version);
}

Status CannotGrow(const std::string& device, const Status& failure) {
  return Fail(failure.code(), "cannot grow {}: {}", device, failure.message());
}

Task<Result<uint64_t>> MountAndGrow(Host& host, const std::string& name, BlobStore& store,
                                    std::optional<uint64_t> size_bytes) {
  if (size_bytes) {
    const Status possible =
        CheckGrowth(store.device_bytes(), store.max_device_bytes(), *size_bytes);
    if (!possible.ok()) co_return CannotGrow(name, possible);
  }
  const fs::VolumeOptions options;
  const Result<std::unique_ptr<fs::Volume>> volume = co_await fs::Mount(store, options);
  if (!volume.ok()) co_return host.Explain(volume.status());
  const Status enlarged = EnlargeImage(name, size_bytes.value_or(0));
  engine::Maintenance maintenance(**volume, &host.device());
  Result<uint64_t> grown = uint64_t{0};
  if (enlarged.ok()) grown = co_await maintenance.Grow(size_bytes);
  const Status unmounted = co_await fs::Unmount(**volume);
  CO_TRY(enlarged);
  if (grown.ok() && unmounted.ok()) co_return grown;
  co_return CannotGrow(name, grown.ok() ? unmounted : grown.status());
}

Task<Result<std::pair<uint64_t, uint64_t>>> LoadAndGrow(Host& host, const std::string& name,
                                                        std::optional<uint64_t> size_bytes) {
  const Result<std::unique_ptr<BlobStore>> store = co_await host.driver().Load(host.device());
  if (!store.ok()) co_return host.Explain(store.status());
  const uint64_t before = (*store)->device_bytes();
  const Result<uint64_t> after = co_await MountAndGrow(host, name, **store, size_bytes);
  const Status closed = co_await (*store)->Close();
  CO_TRY(after);
  CO_TRY(closed);
  co_return std::pair(before, *after);
}

Task<Status> CopyStore(Host& host, const std::string& name, UniqueFd file,
                       std::optional<Backup>& backup) {
  const Result<std::unique_ptr<BlobStore>> store = co_await blobstore::LoadReadOnly(host.device());
  if (!store.ok()) co_return host.Explain(store.status());
  // It keeps engines on other machines away.
  if (const Status claimed = co_await host.device().Claim(); !claimed.ok())
    co_return host.Explain(claimed);
  const Result<std::unique_ptr<Device>> target = OpenBackupImage(std::move(file), **store);
  Status status = target.status();
  if (target.ok()) {
    host.AlsoPoll(target->get());
    status = co_await (*store)->BackUp(backup.emplace(**target));
    host.AlsoPoll(nullptr);
    backup.reset();
  }
  if (status.ok()) co_return status;
  co_return Fail(status.code(), "cannot back up {}: {}", name, status.message());
}

}  // namespace

Status FormatDevice(const Settings& settings, const FormatOptions& options) {
  const std::optional<std::string> path = DevicePath(settings.device);
  const bool is_new = path && access(path->c_str(), F_OK) != 0;
  DeviceOptions device_options = engine::DeviceOptionsFor(settings);
  device_options.sparse = options.sparse;
  Result<std::unique_ptr<Device>> device =
      OpenBlankDevice(settings.device, options.size_bytes, options.force, device_options);
  Status status =
      device.ok() ? FormatOn(settings, std::move(*device), options.label) : device.status();
  // With these two, the file is another process's.
  if (!status.ok() && is_new && status.code() != EBUSY && status.code() != EEXIST)
    unlink(path->c_str());
  return status;
}

Result<fs::CheckReport> CheckDevice(const Settings& settings, bool repair,
                                    const fs::Progress& progress) {
  TRY_ASSIGN(Host host, OpenHost(settings, !repair));
  fs::CheckReport report;
  const Status status = host.Run(Keep(fs::Check(host.device(), repair, progress), report));
  if (status.ok()) return report;
  if (status.code() != EUCLEAN) return host.Explain(status);
  return Fail(EUCLEAN, "{} is beyond repair: {}; restore it from a backup", settings.device,
              status.message());
}

Result<VolumeInfo> InspectDevice(const Settings& settings) {
  TRY_ASSIGN(Host host, OpenHost(settings, true));
  VolumeInfo info;
  const Status status = host.Run(Keep(Inspect(host.device()), info));
  if (status.ok()) return info;
  return host.Explain(status);
}

Result<std::pair<uint64_t, uint64_t>> GrowDevice(const Settings& settings,
                                                 std::optional<uint64_t> size_bytes) {
  TRY_ASSIGN(Host host, OpenHost(settings, false));
  std::pair<uint64_t, uint64_t> sizes;
  TRY(host.Run(Keep(LoadAndGrow(host, settings.device, size_bytes), sizes)));
  return sizes;
}

Status BackUpDevice(const Settings& settings, UniqueFd file,
                    const std::function<void(const Backup&)>& meanwhile) {
  std::error_code ignored;
  const bool needs_claim =
      !std::filesystem::is_regular_file(DevicePath(settings.device).value_or(""), ignored);
  TRY_ASSIGN(Host host, OpenHost(settings, settings.read_only || !needs_claim));
  std::optional<Backup> backup;
  return host.Run(CopyStore(host, settings.device, std::move(file), backup), [&] {
    if (backup) meanwhile(*backup);
    return false;
  });
}

}  // namespace evfs
