// Changing modes, owners, times and extended attributes.

#include <linux/limits.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#include "evfs/client/names/attributes.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

constexpr long kFchmodat2 = 452;
constexpr int kNoFollow = AT_SYMLINK_NOFOLLOW;

// What a call acts on: its descriptor if it has one, or else its path.
Status FindTarget(RoutedSyscall& routed, int flags, PathEnd& path_end) {
  if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) return Status(EINVAL);
  if (routed.file == nullptr) return routed.path.FindExisting(flags, path_end);
  path_end.attachment = &routed.file->attachment();
  return path_end.attachment->ReadAttributes(routed.file->node(), path_end.target);
}

Outcome ChangeMode(RoutedSyscall& routed, uint32_t mode, int flags) {
  PathEnd path_end;
  TRY(FindTarget(routed, flags, path_end));
  TRY(client::ChangeMode(*path_end.attachment, path_end.target, Caller::Current(), mode));
  if ((mode & (S_ISUID | S_ISGID)) == 0) return 0;
  Process::current()->descriptors.ForEach([&](int, File& file) {
    if (&file.attachment() == path_end.attachment && file.node() == path_end.target.node) {
      file.NoteMode(path_end.target.mode | (mode & ALLPERMS));
    }
  });
  return 0;
}

Outcome ChangeOwner(RoutedSyscall& routed, uid_t uid, gid_t gid, int flags) {
  PathEnd path_end;
  TRY(FindTarget(routed, flags, path_end));
  return Done(
      client::ChangeOwner(*path_end.attachment, path_end.target, Caller::Current(), uid, gid));
}

Outcome ChangeTimes(RoutedSyscall& routed, const timespec* times, int flags) {
  if (times != nullptr) TRY(CheckInput(times, 2 * sizeof(*times)));
  if (times != nullptr && times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
    return 0;
  if (routed.path.text() == nullptr && routed.path.dirfd() != AT_FDCWD) {
    if (flags != 0) return Status(EINVAL);
    TRY_ASSIGN(routed.file, UsableFile(routed.path.dirfd()));
    if (routed.file == nullptr) return Outside();
  }
  PathEnd path_end;
  TRY(FindTarget(routed, flags, path_end));
  return Done(client::ChangeTimes(*path_end.attachment, path_end.target, Caller::Current(), times));
}

Outcome ChangeMicrosecondTimes(RoutedSyscall& routed, const timeval* times) {
  if (times == nullptr) return ChangeTimes(routed, nullptr, 0);
  TRY(CheckInput(times, 2 * sizeof(*times)));
  std::array<timespec, 2> exact{};
  for (size_t i = 0; i < exact.size(); ++i) {
    if (times[i].tv_usec < 0 || times[i].tv_usec >= kSecondNs / kMicrosecondNs)
      return Status(EINVAL);
    exact[i] = {times[i].tv_sec, times[i].tv_usec * kMicrosecondNs};
  }
  return ChangeTimes(routed, exact.data(), 0);
}

Outcome ChangeSecondTimes(RoutedSyscall& routed, const utimbuf* times) {
  if (times == nullptr) return ChangeTimes(routed, nullptr, 0);
  TRY(CheckInput(times));
  const timespec exact[] = {{times->actime, 0}, {times->modtime, 0}};
  return ChangeTimes(routed, exact, 0);
}

Result<std::string_view> XattrName(const char* name) {
  if (!Readable(name)) return Status(EFAULT);
  const size_t length = strnlen(name, XATTR_NAME_MAX + 1);
  if (length == 0 || length > XATTR_NAME_MAX) return Status(ERANGE);
  return std::string_view(name, length);
}

// The three forms of each of these differ only in their first argument.

template <int kFlags>
Outcome GetXattr(RoutedSyscall& routed) {
  TRY_ASSIGN(const std::string_view name, XattrName(routed[1]));
  PathEnd path_end;
  TRY(FindTarget(routed, kFlags, path_end));
  char* value = routed[2];
  const size_t bytes = routed[3];
  TRY(CheckOutput(value, std::min<size_t>(bytes, XATTR_SIZE_MAX)));
  return client::GetXattr(*path_end.attachment, path_end.target, Caller::Current(), name,
                          {value, bytes});
}

template <int kFlags>
Outcome SetXattr(RoutedSyscall& routed) {
  const uint32_t flags = routed[4];
  if ((flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return Status(EINVAL);
  TRY_ASSIGN(const std::string_view name, XattrName(routed[1]));
  const char* value = routed[2];
  const size_t bytes = routed[3];
  if (bytes > XATTR_SIZE_MAX) return Status(E2BIG);
  TRY(CheckInput(value, bytes));
  PathEnd path_end;
  TRY(FindTarget(routed, kFlags, path_end));
  return Done(client::SetXattr(*path_end.attachment, path_end.target, Caller::Current(), name,
                               {value, bytes}, flags));
}

template <int kFlags>
Outcome ListXattrs(RoutedSyscall& routed) {
  PathEnd path_end;
  TRY(FindTarget(routed, kFlags, path_end));
  char* list = routed[1];
  const size_t bytes = routed[2];
  TRY(CheckOutput(list, std::min<size_t>(bytes, XATTR_LIST_MAX)));
  return client::ListXattrs(*path_end.attachment, path_end.target, Caller::Current(),
                            {list, bytes});
}

template <int kFlags>
Outcome RemoveXattr(RoutedSyscall& routed) {
  TRY_ASSIGN(const std::string_view name, XattrName(routed[1]));
  PathEnd path_end;
  TRY(FindTarget(routed, kFlags, path_end));
  return Done(client::RemoveXattr(*path_end.attachment, path_end.target, Caller::Current(), name));
}

constexpr Route kRoutes[] = {
    OnPath(SYS_chmod, Plain(0), [](RoutedSyscall& r) { return ChangeMode(r, r[1], 0); }),
    OnFile(SYS_fchmod, [](RoutedSyscall& r) { return ChangeMode(r, r[1], 0); }),
    OnPath(SYS_fchmodat, At(0), [](RoutedSyscall& r) { return ChangeMode(r, r[2], 0); }),
    OnPath(kFchmodat2, At(0), [](RoutedSyscall& r) { return ChangeMode(r, r[2], r[3]); }),
    OnPath(SYS_chown, Plain(0), [](RoutedSyscall& r) { return ChangeOwner(r, r[1], r[2], 0); }),
    OnPath(SYS_lchown, Plain(0),
           [](RoutedSyscall& r) { return ChangeOwner(r, r[1], r[2], kNoFollow); }),
    OnFile(SYS_fchown, [](RoutedSyscall& r) { return ChangeOwner(r, r[1], r[2], 0); }),
    OnPath(SYS_fchownat, At(0), [](RoutedSyscall& r) { return ChangeOwner(r, r[2], r[3], r[4]); }),
    OnPath(SYS_utime, Plain(0), [](RoutedSyscall& r) { return ChangeSecondTimes(r, r[1]); }),
    OnPath(SYS_utimes, Plain(0), [](RoutedSyscall& r) { return ChangeMicrosecondTimes(r, r[1]); }),
    OnPath(SYS_futimesat, At(0), [](RoutedSyscall& r) { return ChangeMicrosecondTimes(r, r[2]); }),
    OnPath(SYS_utimensat, At(0), [](RoutedSyscall& r) { return ChangeTimes(r, r[2], r[3]); }),
    OnPath(SYS_getxattr, Plain(0), GetXattr<0>),
    OnPath(SYS_lgetxattr, Plain(0), GetXattr<kNoFollow>),
    OnFile(SYS_fgetxattr, GetXattr<0>),
    OnPath(SYS_setxattr, Plain(0), SetXattr<0>),
    OnPath(SYS_lsetxattr, Plain(0), SetXattr<kNoFollow>),
    OnFile(SYS_fsetxattr, SetXattr<0>),
    OnPath(SYS_listxattr, Plain(0), ListXattrs<0>),
    OnPath(SYS_llistxattr, Plain(0), ListXattrs<kNoFollow>),
    OnFile(SYS_flistxattr, ListXattrs<0>),
    OnPath(SYS_removexattr, Plain(0), RemoveXattr<0>),
    OnPath(SYS_lremovexattr, Plain(0), RemoveXattr<kNoFollow>),
    OnFile(SYS_fremovexattr, RemoveXattr<0>),
};

}  // namespace

Routes AttributeRoutes() { return kRoutes; }

}  // namespace evfs::posix
