#include "evfs/bdev/open_device.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <filesystem>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/unique_fd.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/bdev/uring_device.h"

namespace evfs {
namespace {

// Partition tables, RAID labels and file systems all sign a disk within this much of an end.
constexpr uint64_t kSignatureZoneBytes = 8 * kMiB;

struct LockedFile {
  UniqueFd fd;
  bool is_image = false;
  uint64_t size_bytes = 0;
};

Status FailWithErrno(const std::string& name, std::string_view action, std::string_view way_out) {
  const int code = errno;
  return Fail(code, "cannot {} {}: {}; {}", action, name, Status(code).message(), way_out);
}

Status InUse(const std::string& name) {
  return Fail(EBUSY, "{0} is in use; run 'evfs stop {0}', or end whatever else holds it", name);
}

Status CheckName(const std::string& name) {
  if (name.empty()) return Fail(EINVAL, "no device is given; name one, or set EVFS_DEVICE");
  for (const std::string_view kind : {"pmem:", "nvme:", "bdev:"}) {
    if (name.starts_with(kind)) {
      return Fail(ENOTSUP,
                  "{}: '{}' devices are not supported by this version; use an image file or a "
                  "block device",
                  name, kind);
    }
  }
  return {};
}

Status CheckVolumeSize(const std::string& name, uint64_t size_bytes) {
  if (size_bytes >= kMinDeviceBytes) return {};
  return Fail(EINVAL, "{}: {} bytes is too small for a volume; give it a size of at least {}M",
              name, size_bytes, kMinDeviceBytes / kMiB);
}

Result<LockedFile> OpenLocked(const std::string& name) {
  struct stat about{};
  if (stat(name.c_str(), &about) != 0) {
    if (errno != ENOENT) return FailWithErrno(name, "open", "check the path and its permissions");
    return Fail(ENOENT, "{0} does not exist; create it with 'evfs mkfs {0} --size 4G'", name);
  }
  if (!S_ISREG(about.st_mode) && !S_ISBLK(about.st_mode)) {
    return Fail(ENOTBLK, "{} is neither an image file nor a block device; name one that is", name);
  }

  LockedFile file;
  file.is_image = S_ISREG(about.st_mode);
  file.fd = UniqueFd(open(name.c_str(), O_RDWR | O_CLOEXEC | (file.is_image ? 0 : O_EXCL)));
  const int fd = file.fd.get();
  if (fd < 0 && errno == EBUSY) return InUse(name);
  if (fd < 0) return FailWithErrno(name, "open", "EvFS must be able to read and write it");
  if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return InUse(name);
    return FailWithErrno(name, "lock", "keep it on a file system that supports flock");
  }

  int sector_bytes = 0;
  if (!file.is_image && ioctl(fd, BLKSSZGET, &sector_bytes) == 0 &&
      static_cast<uint64_t>(sector_bytes) > kPageBytes) {
    return Fail(ENOTSUP, "{} has sectors of {} bytes; use a device whose sectors are at most 4K",
                name, sector_bytes);
  }
  const off_t end = lseek(fd, 0, SEEK_END);
  if (end < 0) return FailWithErrno(name, "measure", "check the device");
  file.size_bytes = end;
  return file;
}

Result<std::unique_ptr<Device>> ToDevice(const std::string& name, LockedFile file) {
  // EINVAL comes from a file system without direct I/O, which is then used through its cache.
  if (fcntl(file.fd.get(), F_SETFL, O_DIRECT) != 0 && errno != EINVAL) {
    return FailWithErrno(name, "set up direct I/O on", "check the device");
  }
  return MakeUringDevice(std::move(file.fd), RoundDown(file.size_bytes, kPageBytes));
}

Status CheckRangeIsBlank(const std::string& name, const LockedFile& file, uint64_t at,
                         uint64_t end) {
  const PageBuffer buffer(kMiB);
  while (at < end) {
    if (file.is_image) {
      const off_t data = lseek(file.fd.get(), static_cast<off_t>(at), SEEK_DATA);
      if (data < 0 && errno == ENXIO) break;
      if (data >= 0) at = data;
    }
    const ssize_t got = pread(file.fd.get(), buffer.data(), buffer.size(), static_cast<off_t>(at));
    if (got < 0) return FailWithErrno(name, "read", "check the device");
    if (got == 0) break;
    if (!IsAllZero(buffer.bytes().first(got))) {
      return Fail(EEXIST, "{} already holds data; add --force to erase it", name);
    }
    at += got;
  }
  return {};
}

Status CheckIsBlank(const std::string& name, const LockedFile& file) {
  if (file.is_image) return CheckRangeIsBlank(name, file, 0, file.size_bytes);
  TRY(CheckRangeIsBlank(name, file, 0, kSignatureZoneBytes));
  return CheckRangeIsBlank(name, file, file.size_bytes - kSignatureZoneBytes, file.size_bytes);
}

// Takes all of an image's space now, so that the host cannot run out of it under the volume.
Status AllocateImage(const std::string& name, LockedFile& file, uint64_t size_bytes) {
  const int fd = file.fd.get();
  struct stat about{};
  struct statvfs host{};
  if (fstat(fd, &about) == 0 && fstatvfs(fd, &host) == 0 && host.f_blocks > 0) {
    const uint64_t room_bytes = host.f_bavail * host.f_frsize + about.st_blocks * S_BLKSIZE;
    if (size_bytes > room_bytes) {
      return Fail(ENOSPC, "{} needs {}M but its file system has {}M free; give a smaller size",
                  name, size_bytes / kMiB, room_bytes / kMiB);
    }
  }
  const auto length = static_cast<off_t>(size_bytes);
  if ((fallocate(fd, 0, 0, length) != 0 && errno != EOPNOTSUPP) || ftruncate(fd, length) != 0 ||
      fsync(fd) != 0) {
    Status failure = FailWithErrno(name, "allocate", "free some space or give a smaller size");
    if (file.size_bytes < size_bytes && ftruncate(fd, static_cast<off_t>(file.size_bytes)) != 0) {
      Log("{} is left longer than it was", name);
    }
    return failure;
  }
  file.size_bytes = size_bytes;
  return {};
}

Result<std::unique_ptr<Device>> OpenForFormat(const std::string& name,
                                              std::optional<uint64_t> size_bytes, bool force) {
  TRY_ASSIGN(LockedFile file, OpenLocked(name));
  const uint64_t wanted_bytes = size_bytes.value_or(file.size_bytes);
  if (!file.is_image && wanted_bytes != file.size_bytes) {
    return Fail(EINVAL, "{} is a block device, whose size is fixed; leave out --size", name);
  }
  TRY(CheckVolumeSize(name, wanted_bytes));
  if (!force) TRY(CheckIsBlank(name, file));
  if (file.is_image) TRY(AllocateImage(name, file, wanted_bytes));
  return ToDevice(name, std::move(file));
}

// Makes a new image's name durable. A folder that cannot be read cannot be synced either.
Status SyncFolderOf(const std::string& name) {
  const std::filesystem::path folder = std::filesystem::path(name).remove_filename() / ".";
  const UniqueFd fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid() || fsync(fd.get()) == 0 || errno == EINVAL) return {};
  return FailWithErrno(name, "sync the folder of", "check the disk that holds it");
}

}  // namespace

Result<std::unique_ptr<Device>> OpenDevice(const std::string& name) {
  TRY(CheckName(name));
  TRY_ASSIGN(LockedFile file, OpenLocked(name));
  return ToDevice(name, std::move(file));
}

Result<std::unique_ptr<Device>> OpenBlankDevice(const std::string& name,
                                                std::optional<uint64_t> size_bytes, bool force) {
  TRY(CheckName(name));
  if (!size_bytes) return OpenForFormat(name, size_bytes, force);
  TRY(CheckVolumeSize(name, *size_bytes));

  if (!UniqueFd(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)).valid()) {
    if (errno == EEXIST) return OpenForFormat(name, size_bytes, force);
    return FailWithErrno(name, "create", "choose a folder that exists and that you may write to");
  }
  Result<std::unique_ptr<Device>> device = OpenForFormat(name, size_bytes, force);
  const Status status = device.ok() ? SyncFolderOf(name) : device.status();
  if (status.ok()) return device;
  // These two mean that another process took the new file first, and it is now theirs.
  if (status.code() != EBUSY && status.code() != EEXIST) unlink(name.c_str());
  return status;
}

}  // namespace evfs
