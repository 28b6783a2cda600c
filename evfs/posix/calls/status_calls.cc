// The stat, statfs and access families.

#include <sys/sysmacros.h>

#include "evfs/client/names/attributes.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

constexpr int kStatFlags =
    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE;

Status FindCurrent(Path& path, int flags, PathEnd& path_end) {
  if ((flags & ~kStatFlags) != 0) return Status(EINVAL);
  TRY(path.FindExisting(flags, path_end));
  return path_end.attachment->ReadCurrentAttributes(path_end.target.node, path_end.target);
}

// A file that is replaced between finding it and reading its size is looked up again.
Status FindForStat(Path& path, int flags, PathEnd& path_end) {
  while (true) {
    path_end.last = PathEnd::kStart;
    Status found = FindCurrent(path, flags, path_end);
    const bool vanished =
        found.code() == ENOENT && path_end.last == PathEnd::kName && path_end.error == 0;
    if (!vanished) return found;
    path_end = {};
  }
}

statx_timestamp ToStatxTime(int64_t time_ns) {
  const timespec time = ToTimespec(time_ns);
  return {time.tv_sec, static_cast<uint32_t>(time.tv_nsec), 0};
}

Outcome StatExtended(Path& path, int flags, uint32_t mask, struct statx* out) {
  if ((mask & STATX__RESERVED) != 0 || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE) {
    return Status(EINVAL);
  }
  PathEnd path_end;
  TRY(FindForStat(path, flags, path_end));
  TRY(CheckOutput(out));
  const shm::Attributes& node = path_end.target;
  struct stat basic = {};
  client::FillStat(*path_end.attachment, node, basic);
  *out = {};
  out->stx_mask = STATX_BASIC_STATS;
  out->stx_blksize = basic.st_blksize;
  out->stx_nlink = node.links;
  out->stx_uid = node.uid;
  out->stx_gid = node.gid;
  out->stx_mode = node.mode;
  out->stx_ino = basic.st_ino;
  out->stx_size = node.size_bytes;
  out->stx_blocks = basic.st_blocks;
  out->stx_attributes_mask = STATX_ATTR_MOUNT_ROOT;
  out->stx_attributes = node.node == shm::kRoot ? STATX_ATTR_MOUNT_ROOT : 0;
  out->stx_atime = ToStatxTime(node.atime_ns);
  out->stx_ctime = ToStatxTime(node.ctime_ns);
  out->stx_mtime = ToStatxTime(node.mtime_ns);
  out->stx_rdev_major = major(basic.st_rdev);
  out->stx_rdev_minor = minor(basic.st_rdev);
  out->stx_dev_major = major(basic.st_dev);
  out->stx_dev_minor = minor(basic.st_dev);
  if ((mask & STATX_DIOALIGN) != 0 && S_ISREG(node.mode)) {
    out->stx_mask |= STATX_DIOALIGN;
    out->stx_dio_mem_align = out->stx_dio_offset_align = client::kDirectAlignmentBytes;
  }
  return 0;
}

Outcome StatVolume(Attachment& attachment, struct statfs* out) {
  TRY(CheckOutput(out));
  return Done(client::StatVolume(attachment, *out));
}

Outcome StatVolumeOf(Path& path, struct statfs* out) {
  PathEnd path_end;
  TRY(path.FindExisting(0, path_end));
  return StatVolume(*path_end.attachment, out);
}

Outcome Access(Path& path, uint32_t wanted, int flags) {
  if ((wanted & ~(R_OK | W_OK | X_OK)) != 0 ||
      (flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) {
    return Status(EINVAL);
  }
  const Caller& caller = (flags & AT_EACCESS) != 0 ? Caller::Current() : Caller::Real();
  path.set_caller(caller);
  PathEnd path_end;
  TRY(path.FindExisting(flags, path_end));
  return Done(caller.Check(path_end.target, wanted));
}

constexpr Route kRoutes[] = {
    OnPath(SYS_stat, Plain(0), [](RoutedSyscall& r) { return Stat(r.path, r[1], 0); }),
    OnPath(SYS_lstat, Plain(0),
           [](RoutedSyscall& r) { return Stat(r.path, r[1], AT_SYMLINK_NOFOLLOW); }),
    OnPath(SYS_newfstatat, At(0), [](RoutedSyscall& r) { return Stat(r.path, r[2], r[3]); }),
    OnAnyFile(SYS_fstat, [](RoutedSyscall& r) { return StatFile(*r.file, r[1]); }),
    OnPath(SYS_statx, At(0),
           [](RoutedSyscall& r) { return StatExtended(r.path, r[2], r[3], r[4]); }),
    OnPath(SYS_statfs, Plain(0), [](RoutedSyscall& r) { return StatVolumeOf(r.path, r[1]); }),
    OnAnyFile(SYS_fstatfs, [](RoutedSyscall& r) { return StatVolume(r.file->attachment(), r[1]); }),
    OnPath(SYS_access, Plain(0), [](RoutedSyscall& r) { return Access(r.path, r[1], 0); }),
    OnPath(SYS_faccessat, At(0), [](RoutedSyscall& r) { return Access(r.path, r[2], 0); }),
    OnPath(SYS_faccessat2, At(0), [](RoutedSyscall& r) { return Access(r.path, r[2], r[3]); }),
};

}  // namespace

Routes StatusRoutes() { return kRoutes; }

Outcome Stat(Path& path, struct stat* out, int flags) {
  PathEnd path_end;
  TRY(FindForStat(path, flags, path_end));
  TRY(CheckOutput(out));
  client::FillStat(*path_end.attachment, path_end.target, *out);
  return 0;
}

Outcome StatFile(File& file, struct stat* out) {
  TRY(file.attachment().CheckAlive());
  TRY(CheckOutput(out));
  shm::Attributes attributes;
  TRY(file.attachment().ReadCurrentAttributes(file.node(), attributes));
  client::FillStat(file.attachment(), attributes, *out);
  return 0;
}

}  // namespace evfs::posix
