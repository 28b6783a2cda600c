#include "evfs/bdev/device_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {
namespace {

Status FailWithErrno(const std::string& name, std::string_view action, std::string_view way_out) {
  const int code = errno;
  return Fail(code, "cannot {} {}: {}; {}", action, name, Status(code).message(), way_out);
}

Status CheckVolumeSize(const std::string& name, uint64_t size_bytes) {
  if (size_bytes >= kMinDeviceBytes) return {};
  return Fail(EINVAL, "{}: {} bytes is too small for a volume; give it a size of at least {}M",
              name, size_bytes, kMinDeviceBytes / kMiB);
}

// The size of a DAX device, and 0 for any other character device.
uint64_t DaxBytes(dev_t number) {
  const std::string folder = fmt::format("/sys/dev/char/{}:{}", major(number), minor(number));
  std::error_code error;
  uint64_t size_bytes = 0;
  if (std::filesystem::read_symlink(folder + "/subsystem", error).filename() == "dax") {
    std::ifstream(folder + "/size") >> size_bytes;
  }
  return size_bytes;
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
    const size_t bytes = std::min<uint64_t>(buffer.size(), end - at);
    const ssize_t got = pread(file.fd.get(), buffer.data(), bytes, static_cast<off_t>(at));
    if (got < 0) return FailWithErrno(name, "read", "check the device");
    if (got == 0) break;
    if (!IsAllZero(buffer.bytes().first(got))) return HoldsData(name);
    at += got;
  }
  return {};
}

// A DAX device can only be mapped.
Status CheckDaxIsBlank(const std::string& name, const LockedFile& file) {
  void* base = mmap(nullptr, file.size_bytes, PROT_READ, MAP_SHARED, file.fd.get(), 0);
  if (base == MAP_FAILED) return FailWithErrno(name, "map", "check the device");
  const std::span bytes(static_cast<const std::byte*>(base), file.size_bytes);
  const bool blank =
      IsAllZero(bytes.first(kSignatureZoneBytes)) && IsAllZero(bytes.last(kSignatureZoneBytes));
  munmap(base, file.size_bytes);
  return blank ? Status() : HoldsData(name);
}

Status CheckIsBlank(const std::string& name, const LockedFile& file) {
  if (file.is_image) return CheckRangeIsBlank(name, file, 0, file.size_bytes);
  if (file.is_dax) return CheckDaxIsBlank(name, file);
  TRY(CheckRangeIsBlank(name, file, 0, kSignatureZoneBytes));
  return CheckRangeIsBlank(name, file, file.size_bytes - kSignatureZoneBytes, file.size_bytes);
}

// Unless it is sparse, takes all its space now, so that the host cannot run out under the volume.
Status AllocateImage(const std::string& name, LockedFile& file, uint64_t size_bytes, bool sparse) {
  const int fd = file.fd.get();
  struct stat about{};
  struct statvfs host{};
  if (!sparse && fstat(fd, &about) == 0 && fstatvfs(fd, &host) == 0 && host.f_blocks > 0) {
    const uint64_t room_bytes = host.f_bavail * host.f_frsize + about.st_blocks * S_BLKSIZE;
    if (size_bytes > room_bytes) {
      return Fail(ENOSPC, "{} needs {}M but its file system has {}M free; give a smaller size",
                  name, size_bytes / kMiB, room_bytes / kMiB);
    }
  }
  const auto length = static_cast<off_t>(size_bytes);
  if ((!sparse && fallocate(fd, 0, 0, length) != 0 && errno != EOPNOTSUPP) ||
      ftruncate(fd, length) != 0 || fsync(fd) != 0) {
    Status failure = FailWithErrno(name, "allocate", "free some space or give a smaller size");
    if (file.size_bytes < size_bytes && ftruncate(fd, static_cast<off_t>(file.size_bytes)) != 0) {
      Log("{} is left longer than it was", name);
    }
    return failure;
  }
  file.size_bytes = size_bytes;
  return {};
}

Result<LockedFile> OpenForFormat(const DeviceName& name, std::optional<uint64_t> size_bytes,
                                 bool force, bool sparse) {
  TRY_ASSIGN(LockedFile file, OpenLocked(name));
  const uint64_t wanted_bytes = size_bytes.value_or(file.size_bytes);
  if (!file.is_image && wanted_bytes != file.size_bytes) return SizeIsFixed(name.text);
  TRY(CheckVolumeSize(name.text, wanted_bytes));
  if (sparse && (!file.is_image || name.kind == DeviceKind::kPmem))
    return CannotBeSparse(name.text);
  if (!force) TRY(CheckIsBlank(name.text, file));
  if (!file.is_image) return file;
  if (sparse && ftruncate(file.fd.get(), 0) != 0)
    return FailWithErrno(name.text, "empty", "check the disk that holds it");
  MarkNoCopyOnWrite(file.fd.get());
  TRY(AllocateImage(name.text, file, wanted_bytes, sparse));
  return file;
}

}  // namespace

uint64_t LockedFile::LockId() const {
  struct stat about = {};
  if (fstat(fd.get(), &about) != 0) return 0;
  const bool disk = S_ISBLK(about.st_mode);
  return std::hash<std::string>()(
      fmt::format("{} {}", disk ? about.st_rdev : about.st_dev, disk ? 0 : about.st_ino));
}

Result<LockedFile> OpenLocked(const DeviceName& name, bool read_only) {
  const std::string& text = name.text;
  struct stat about{};
  if (stat(name.target.c_str(), &about) != 0) {
    if (errno != ENOENT) return FailWithErrno(text, "open", "check the path and its permissions");
    return Fail(ENOENT, "{0} does not exist; create it with 'evfs mkfs {0} --size 4G'", text);
  }
  LockedFile file;
  file.read_only = read_only;
  file.is_image = S_ISREG(about.st_mode);
  file.size_bytes = S_ISCHR(about.st_mode) ? DaxBytes(about.st_rdev) : 0;
  file.is_dax = file.size_bytes > 0;
  if (name.kind == DeviceKind::kPmem && !file.is_image && !file.is_dax) {
    return Fail(ENODEV, "{} is neither a file nor a DAX device; name one that is{}", text,
                S_ISBLK(about.st_mode) ? ", or leave out 'pmem:'" : "");
  }
  if (name.kind == DeviceKind::kFile && !file.is_image && !S_ISBLK(about.st_mode)) {
    return Fail(ENOTBLK, "{} is neither an image file nor a block device; {}", text,
                file.is_dax ? "put 'pmem:' before it" : "name one that is");
  }

  const int exclusive = S_ISBLK(about.st_mode) ? O_EXCL : 0;
  file.fd =
      UniqueFd(open(name.target.c_str(), (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC | exclusive));
  const int fd = file.fd.get();
  if (fd < 0 && errno == EBUSY) return InUse(text);
  if (fd < 0)
    return FailWithErrno(
        text, "open",
        read_only ? "EvFS must be able to read it" : "EvFS must be able to read and write it");
  // FindLockHolder() holds the lock for a moment.
  constexpr int kRetries = 5;
  for (int retries = 0; flock(fd, (read_only ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0; ++retries) {
    if (errno != EWOULDBLOCK)
      return FailWithErrno(text, "lock", "keep it on a file system that supports flock");
    if (retries == kRetries) return InUse(text);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

  if (file.is_dax) return file;

  int sector_bytes = 0;
  if (!file.is_image && ioctl(fd, BLKSSZGET, &sector_bytes) == 0 &&
      static_cast<uint64_t>(sector_bytes) > kPageBytes) {
    return Fail(ENOTSUP, "{} has sectors of {} bytes; use a device whose sectors are at most 4K",
                text, sector_bytes);
  }
  const off_t end = lseek(fd, 0, SEEK_END);
  if (end < 0) return FailWithErrno(text, "measure", "check the device");
  // A loop device can end in part of a sector, which cannot be read.
  file.size_bytes = sector_bytes > 0 ? RoundDown(end, sector_bytes) : end;
  return file;
}

std::optional<std::string> FindLockHolder(const std::string& text) {
  const std::string path = DevicePath(text).value_or("");
  struct stat about{};
  if (stat(path.c_str(), &about) != 0) return std::nullopt;
  const std::string file =
      fmt::format("{:02x}:{:02x}:{}", major(about.st_dev), minor(about.st_dev), about.st_ino);
  std::ifstream locks("/proc/locks");
  for (std::string line; std::getline(locks, line);) {
    // NUMBER: FLOCK ADVISORY WRITE PID FILE 0 EOF
    std::array<std::string, 6> words;
    std::istringstream rest(line);
    for (std::string& word : words) rest >> word;
    if (words[1] == "FLOCK" && words[5] == file) return "process " + words[4];
  }
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return std::nullopt;
  return "a process that cannot be seen from here";
}

// A folder that cannot be read cannot be synced either.
Status SyncFolderOf(const std::string& name) {
  const std::filesystem::path folder = std::filesystem::path(name).remove_filename() / ".";
  const UniqueFd fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid() || fsync(fd.get()) == 0 || errno == EINVAL) return {};
  return FailWithErrno(name, "sync the folder of", "check the disk that holds it");
}

void MarkNoCopyOnWrite(int fd) {
  int flags = 0;
  if (ioctl(fd, FS_IOC_GETFLAGS, &flags) != 0) return;
  flags |= FS_NOCOW_FL;
  ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

Status EnlargeImage(const std::string& text, uint64_t size_bytes) {
  const std::optional<std::string> path = DevicePath(text);
  struct stat about{};
  if (!path || stat(path->c_str(), &about) != 0 || !S_ISREG(about.st_mode) ||
      static_cast<uint64_t>(about.st_size) >= size_bytes) {
    return {};
  }
  LockedFile file{.fd = UniqueFd(open(path->c_str(), O_WRONLY | O_CLOEXEC)),
                  .size_bytes = static_cast<uint64_t>(about.st_size)};
  if (!file.fd.valid()) return FailWithErrno(text, "open", "EvFS must be able to write it");
  return AllocateImage(text, file, size_bytes, about.st_blocks * S_BLKSIZE < about.st_size);
}

Result<LockedFile> OpenLockedBlank(const DeviceName& name, std::optional<uint64_t> size_bytes,
                                   bool force, bool sparse) {
  if (!size_bytes) return OpenForFormat(name, size_bytes, force, sparse);
  TRY(CheckVolumeSize(name.text, *size_bytes));

  const char* path = name.target.c_str();
  if (!UniqueFd(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)).valid()) {
    if (errno == EEXIST) return OpenForFormat(name, size_bytes, force, sparse);
    return FailWithErrno(name.text, "create",
                         "choose a folder that exists and that you may write to");
  }
  Result<LockedFile> file = OpenForFormat(name, size_bytes, force, sparse);
  const Status status = file.ok() ? SyncFolderOf(name.target) : file.status();
  if (status.ok()) return file;
  // These two mean that another process took the new file first, and it is now theirs.
  if (status.code() != EBUSY && status.code() != EEXIST) unlink(path);
  return status;
}

Status InUse(const std::string& name) {
  return Fail(EBUSY, "{0} is in use; run 'evfs stop {0}', or end whatever else holds it", name);
}

Status HoldsData(const std::string& name) {
  return Fail(EEXIST, "{} already holds data; add --force to erase it", name);
}

Status CannotBeSparse(const std::string& name) {
  return Fail(EINVAL, "{} is no plain image file, so it cannot be sparse; leave out --sparse",
              name);
}

Status SizeIsFixed(const std::string& name) {
  return Fail(EINVAL, "{} is no image file, so its size is fixed; leave out --size", name);
}

}  // namespace evfs
