#include "evfs/engine/maintenance.h"

#include <unistd.h>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/sizes.h"
#include "evfs/bdev/file_device.h"
#include "evfs/fs/mount.h"

namespace evfs {

VolumeInfo DescribeVolume(const fs::Volume& volume, uint32_t format) {
  return {.label = volume.label,
          .id = volume.view.header().volume_id,
          .format = format,
          .size_bytes = volume.store.device_bytes(),
          .max_size_bytes = volume.store.max_device_bytes(),
          .total_bytes = volume.space.total_pages() * kPageBytes,
          .free_bytes = volume.space.free_pages() * kPageBytes,
          .files = volume.reclaimer.file_count()};
}

Status CheckGrowth(uint64_t size_bytes, uint64_t max_size_bytes, uint64_t wanted_bytes) {
  if (wanted_bytes < size_bytes) {
    return Fail(EINVAL, "it has {}M, and a volume cannot shrink; copy its files to a smaller one",
                size_bytes / kMiB);
  }
  if (RoundDown(wanted_bytes, kClusterBytes) <= max_size_bytes) return {};
  return Fail(EFBIG, "it can grow to {}M at most; for more, copy its files to a new volume",
              max_size_bytes / kMiB);
}

Result<std::unique_ptr<Device>> OpenBackupImage(UniqueFd file, const BlobStore& store) {
  if (ftruncate(file.get(), static_cast<off_t>(store.device_bytes())) != 0) {
    return Fail(errno, "the image cannot be {} long: {}", FormatSize(store.device_bytes()),
                Status(errno).message());
  }
  return MakeFileDevice(std::move(file), store.device_bytes());
}

namespace engine {

Task<Status> Maintenance::GrowTo(std::optional<uint64_t> size_bytes) {
  const BlobStore& store = volume_.store;
  if (volume_.view.header().read_only)
    co_return Fail(EROFS, "its engine is read-only; stop that first");
  CO_TRY(co_await device_->Remeasure());
  const uint64_t room_bytes = device_->size_bytes();
  // At the limit already, it is for the check to say so.
  const bool may_grow = store.device_bytes() < store.max_device_bytes();
  const uint64_t wanted_bytes =
      size_bytes.value_or(may_grow ? std::min(room_bytes, store.max_device_bytes()) : room_bytes);
  CO_TRY(CheckGrowth(store.device_bytes(), store.max_device_bytes(), wanted_bytes));
  if (RoundDown(wanted_bytes, kClusterBytes) > room_bytes) {
    co_return Fail(ENOSPC, "its device has only {}M; enlarge that first", room_bytes / kMiB);
  }
  if (backup_) backup_->Freeze();
  // The device's new end must be as durable as the volume's.
  CO_TRY(co_await volume_.store.Flush());
  volume_.view.header().device.size_bytes = room_bytes;
  co_return co_await fs::Grow(volume_, wanted_bytes);
}

Task<Result<uint64_t>> Maintenance::Grow(std::optional<uint64_t> size_bytes) {
  const Mutex::Guard held = co_await resizing_.Lock();
  CO_TRY(co_await GrowTo(size_bytes));
  co_return volume_.store.device_bytes();
}

// Programs have the disks to themselves for three quarters of the time.
Task<Status> Maintenance::Rest() {
  constexpr int64_t kMaxRestNs = 100 * kMillisecondNs;
  if (has_programs_()) {
    // Or a program's next flush would pay for it, where the two share a disk.
    CO_TRY(co_await target_->Flush());
    const int64_t now_ns = MonotonicNs();
    rest_end_ns_ = now_ns + std::min(3 * (now_ns - rested_ns_), kMaxRestNs);
    co_await resting_.Wait();
  }
  rested_ns_ = MonotonicNs();
  co_return Status();
}

bool Maintenance::PollBackup() {
  if (rest_end_ns_ != INT64_MAX && MonotonicNs() >= rest_end_ns_) {
    rest_end_ns_ = INT64_MAX;
    resting_.WakeAll();
  }
  return target_->Poll();
}

Task<Status> Maintenance::Copy(UniqueFd file, const std::function<Status(int fd)>& wake_on) {
  // A volume that takes no more writes is worth a backup all the more.
  if (const Status flushed = co_await fs::FlushVolume(volume_); !flushed.ok()) {
    Log("the backup has only what was synced: {}", flushed.message());
  } else if (const Status released = co_await volume_.releases.ReleaseDurable(); released.ok()) {
    std::ignore = co_await volume_.packs.DeleteEmpty();
  }
  Mutex::Guard held = co_await resizing_.Lock();
  if (cancelled_) co_return Status(ECANCELED);
  CO_TRY_ASSIGN(target_, OpenBackupImage(std::move(file), volume_.store));
  CO_TRY(wake_on(target_->wait_fd()));
  held.Unlock();
  rested_ns_ = MonotonicNs();
  co_return co_await volume_.store.BackUp(backup_.emplace(*target_, [this] { return Rest(); }));
}

Task<Status> Maintenance::BackUp(UniqueFd file, const std::function<Status(int fd)>& wake_on,
                                 std::function<bool()> has_programs) {
  has_programs_ = std::move(has_programs);
  backing_up_ = true;
  cancelled_ = false;
  const Status status = co_await Copy(std::move(file), wake_on);
  backup_.reset();
  target_.reset();
  backing_up_ = false;
  co_return status;
}

void Maintenance::CancelBackup() {
  cancelled_ = true;
  if (backup_) backup_->Cancel();
}

}  // namespace engine
}  // namespace evfs
