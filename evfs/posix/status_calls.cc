// The stat, statfs and access families.

#include <sys/sysmacros.h>

#include "evfs/client/attributes.h"
#include "evfs/posix/calls.h"

namespace evfs::posix {
namespace {

constexpr int kStatFlags =
    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE;

Status FindSettled(Path& path, int flags, Place& place) {
  if ((flags & ~kStatFlags) != 0) return Status(EINVAL);
  TRY(path.FindExisting(flags, place));
  if (!S_ISREG(place.target.mode)) return {};
  return place.attachment->ReadSettledAttributes(place.target.node, place.target);
}

// A file that is replaced between finding it and reading its size is looked up again.
Status FindForStat(Path& path, int flags, Place& place) {
  while (true) {
    place.last = Place::kStart;
    Status found = FindSettled(path, flags, place);
    const bool vanished = found.code() == ENOENT && place.last == Place::kName &&
                          place.error == 0 && S_ISREG(place.target.mode);
    if (!vanished) return found;
    place = {};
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
  Place place;
  TRY(FindForStat(path, flags, place));
  TRY(CheckBuffer(out));
  const shm::Attributes& node = place.target;
  struct stat basic = {};
  client::FillStat(*place.attachment, node, basic);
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
  TRY(CheckBuffer(out));
  return Done(client::StatVolume(attachment, *out));
}

Outcome StatVolumeOf(Path& path, struct statfs* out) {
  Place place;
  TRY(path.FindExisting(0, place));
  return StatVolume(*place.attachment, out);
}

Outcome Access(Path& path, uint32_t wanted, int flags) {
  if ((wanted & ~(R_OK | W_OK | X_OK)) != 0 ||
      (flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) {
    return Status(EINVAL);
  }
  const Caller& caller = (flags & AT_EACCESS) != 0 ? Caller::Current() : Caller::Real();
  path.set_caller(caller);
  Place place;
  TRY(path.FindExisting(flags, place));
  return Done(caller.Check(place.target, wanted));
}

constexpr Route kRoutes[] = {
    OnPath(SYS_stat, Plain(0), [](Request& r) { return Stat(r.path, r[1], 0); }),
    OnPath(SYS_lstat, Plain(0), [](Request& r) { return Stat(r.path, r[1], AT_SYMLINK_NOFOLLOW); }),
    OnPath(SYS_newfstatat, At(0), [](Request& r) { return Stat(r.path, r[2], r[3]); }),
    OnAnyFile(SYS_fstat, [](Request& r) { return StatFile(*r.file, r[1]); }),
    OnPath(SYS_statx, At(0), [](Request& r) { return StatExtended(r.path, r[2], r[3], r[4]); }),
    OnPath(SYS_statfs, Plain(0), [](Request& r) { return StatVolumeOf(r.path, r[1]); }),
    OnAnyFile(SYS_fstatfs, [](Request& r) { return StatVolume(r.file->attachment(), r[1]); }),
    OnPath(SYS_access, Plain(0), [](Request& r) { return Access(r.path, r[1], 0); }),
    OnPath(SYS_faccessat, At(0), [](Request& r) { return Access(r.path, r[2], 0); }),
    OnPath(SYS_faccessat2, At(0), [](Request& r) { return Access(r.path, r[2], r[3]); }),
};

}  // namespace

Routes StatusRoutes() { return kRoutes; }

Outcome Stat(Path& path, struct stat* out, int flags) {
  Place place;
  TRY(FindForStat(path, flags, place));
  TRY(CheckBuffer(out));
  client::FillStat(*place.attachment, place.target, *out);
  return 0;
}

Outcome StatFile(File& file, struct stat* out) {
  TRY(file.attachment().CheckAlive());
  TRY(CheckBuffer(out));
  shm::Attributes attributes;
  TRY(file.attachment().ReadSettledAttributes(file.node(), attributes));
  client::FillStat(file.attachment(), attributes, *out);
  return 0;
}

}  // namespace evfs::posix
