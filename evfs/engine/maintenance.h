// Growing, backing up and describing a volume.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "evfs/base/unique_fd.h"
#include "evfs/blob/backup.h"
#include "evfs/fs/volume.h"

namespace evfs {

struct VolumeInfo {
  std::string label;
  uint64_t id = 0;
  uint32_t format = 0;
  // What it takes of its device, and the most that it can grow to.
  uint64_t size_bytes = 0;
  uint64_t max_size_bytes = 0;
  // For files, as statvfs() gives them.
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t files = 0;
  bool read_only = false;
};

VolumeInfo DescribeVolume(const fs::Volume& volume, uint32_t format = fs::kFormatVersion);

// Refuses, with the cause, a size that a volume cannot grow to. Messages here do not name it.
Status CheckGrowth(uint64_t size_bytes, uint64_t max_size_bytes, uint64_t wanted_bytes);

// Gives an empty file the size of a store, and opens it as the target of its Backup.
Result<std::unique_ptr<Device>> OpenBackupImage(UniqueFd file, const BlobStore& store);

namespace engine {

// The work of that kind on a mounted volume. First poller only.
class Maintenance {
 public:
  Maintenance(fs::Volume& volume, Device* device) : volume_(volume), device_(device) {}

  // To the size of the device if none is given, or as near to that as it can. Gives the new size.
  Task<Result<uint64_t>> Grow(std::optional<uint64_t> size_bytes);

  // Syncs the volume, and copies it into an empty file. `wake_on` is given a descriptor that is
  // readable when Poll() is wanted.
  Task<Status> BackUp(UniqueFd file, const std::function<Status(int fd)>& wake_on,
                      std::function<bool()> has_programs);
  void CancelBackup();
  bool backing_up() const { return backing_up_; }
  // Null unless one is copying.
  const Backup* backup() const { return backup_ ? &*backup_ : nullptr; }
  // As Device::Poll(), for the backup's target.
  bool Poll() { return target_ && PollBackup(); }
  // When Poll() is wanted at the latest.
  int64_t rest_end_ns() const { return rest_end_ns_; }

 private:
  Task<Status> GrowTo(std::optional<uint64_t> size_bytes);
  bool PollBackup();
  Task<Status> Rest();
  Task<Status> Copy(UniqueFd file, const std::function<Status(int fd)>& wake_on);

  fs::Volume& volume_;
  Device* const device_;
  // Held to grow, and to start a backup.
  Mutex resizing_;
  bool backing_up_ = false;
  bool cancelled_ = false;
  std::unique_ptr<Device> target_;
  std::optional<Backup> backup_;
  std::function<bool()> has_programs_;
  int64_t rested_ns_ = 0;
  int64_t rest_end_ns_ = INT64_MAX;
  WaitQueue resting_;
};

}  // namespace engine
}  // namespace evfs
