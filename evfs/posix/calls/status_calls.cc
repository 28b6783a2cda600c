// The stat, statfs and access families.

#include <sys/sysmacros.h>

#include "evfs/client/names/attributes.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/mount_table.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

constexpr long kCachestat = 451;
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
  out->stx_mask = STATX_BASIC_STATS | STATX_MNT_ID;
  out->stx_mnt_id = MountNumber(setup->IndexOf(*path_end.attachment));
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

Outcome StatVolumeOf(Path& path, struct statfs* out, int flags = 0) {
  PathEnd path_end;
  TRY(path.FindExisting(flags, path_end));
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
  TRY(caller.Check(path_end.target, wanted));
  const bool stored = S_ISREG(path_end.target.mode) || S_ISDIR(path_end.target.mode) ||
                      S_ISLNK(path_end.target.mode);
  return Done(
      Status((wanted & W_OK) != 0 && stored && path_end.attachment->read_only() ? EROFS : 0));
}

// For the calls that can name a descriptor. Their answer shows whether that is a FIFO's stand-in.
template <int kArgument, auto kMode, Route::Screen kScreen>
Verdict ScreenAnswer(const Route& route, Syscall& call) {
  const Verdict verdict = kScreen(route, call);
  if (verdict == Verdict::kServe) return verdict;
  if (verdict == Verdict::kPass) RunFromScreen(call);
  return call.result == 0 && kMode(call.Arg<void*>(kArgument)) == kFifoStandInMode ? Verdict::kServe
                                                                                   : Verdict::kDone;
}
mode_t ModeInStat(const void* out) { return static_cast<const struct stat*>(out)->st_mode; }
mode_t ModeInStatx(const void* out) { return static_cast<const struct statx*>(out)->stx_mode; }

Outcome StatDescriptor(RoutedSyscall& routed) {
  if (File* const file = Process::current()->descriptors.Find(routed[0]))
    return StatFile(*file, routed[1]);
  if (Concerns(routed[0])) return Status(EBADF);
  Path path(routed[0], "");
  return Stat(path, routed[1], AT_EMPTY_PATH);
}

Outcome StatVolumeOfDescriptor(RoutedSyscall& routed) {
  if (Concerns(routed[0]) && Process::current()->descriptors.Find(routed[0]) == nullptr)
    return Status(EBADF);
  Path path(routed[0], "");
  return StatVolumeOf(path, routed[1], AT_EMPTY_PATH);
}

// The arguments of cachestat().
struct CacheRange {
  uint64_t offset_bytes;
  uint64_t length_bytes;
};
struct CachedPages {
  uint64_t cached;
  uint64_t dirty;
  uint64_t being_written;
  uint64_t evicted = 0;
  uint64_t recently_evicted = 0;
};

Outcome CountCached(File& file, const CacheRange* range, CachedPages* out, uint32_t flags) {
  TRY(CheckInput(range));
  if (flags != 0) return Status(EINVAL);
  TRY(CheckOutput(out));
  const shm::Call call = {
      .kind = shm::CallKind::kCountCached,
      .length_bytes = range->length_bytes != 0 ? range->length_bytes : UINT64_MAX};
  TRY_ASSIGN(const shm::Reply reply,
             file.attachment().Call(file.MakeCall(call, range->offset_bytes)));
  *out = {reply.value, reply.second, reply.third};
  return 0;
}

constexpr Route kRoutes[] = {
    OnPath(SYS_stat, Plain(0), [](RoutedSyscall& r) { return Stat(r.path, r[1], 0); }),
    OnPath(SYS_lstat, Plain(0),
           [](RoutedSyscall& r) { return Stat(r.path, r[1], AT_SYMLINK_NOFOLLOW); }),
    OnPath(
        SYS_newfstatat, At(0), [](RoutedSyscall& r) { return Stat(r.path, r[2], r[3]); },
        ScreenAnswer<2, ModeInStat, ScreenPaths>),
    {SYS_fstat, ScreenAnswer<1, ModeInStat, ScreenDescriptors<0>>, StatDescriptor},
    OnPath(
        SYS_statx, At(0), [](RoutedSyscall& r) { return StatExtended(r.path, r[2], r[3], r[4]); },
        ScreenAnswer<4, ModeInStatx, ScreenPaths>),
    OnPath(SYS_statfs, Plain(0), [](RoutedSyscall& r) { return StatVolumeOf(r.path, r[1]); }),
    {SYS_fstatfs, ScreenFileOrFifo, StatVolumeOfDescriptor},
    OnFile(kCachestat, [](RoutedSyscall& r) { return CountCached(*r.file, r[1], r[2], r[3]); }),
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
