// Changing modes, owners, times and extended attributes.

#include <linux/limits.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#include "evfs/client/names/attributes.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

// Newer than the oldest kernel headers that this builds with.
enum : long {
  kFchmodat2 = 452,
  kSetxattrat = 463,
  kGetxattrat,
  kListxattrat,
  kRemovexattrat,
  kFileGetattr = 468,
  kFileSetattr
};
constexpr int kNoFollow = AT_SYMLINK_NOFOLLOW;

// What a call acts on: its descriptor if it has one, or else its path.
Status FindTarget(RoutedSyscall& routed, int flags, PathEnd& path_end) {
  if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) return Status(EINVAL);
  if (routed.file == nullptr) {
    return routed.route.path.text < 0 ? FindFifo(routed[0], path_end)
                                      : routed.path.FindExisting(flags, path_end);
  }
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
    flags = AT_EMPTY_PATH;
  }
  PathEnd path_end;
  TRY(FindTarget(routed, flags, path_end));
  return Done(client::ChangeTimes(*path_end.attachment, path_end.target, Caller::Current(), times));
}

Verdict ScreenTimes(const Route& route, Syscall& call) {
  return call.args[1] == 0 && IsFifoStandIn(call.Arg<int>(0)) ? Verdict::kServe
                                                              : ScreenPaths(route, call);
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

// As the *xattrat calls take them.
struct XattrArguments {
  char* value;
  uint32_t bytes;
  uint32_t flags;
};

Outcome GetValue(RoutedSyscall& routed, int path_flags, const char* text, XattrArguments given) {
  if (given.flags != 0) return Status(EINVAL);
  TRY_ASSIGN(const std::string_view name, XattrName(text));
  PathEnd path_end;
  TRY(FindTarget(routed, path_flags, path_end));
  TRY(CheckOutput(given.value, std::min<size_t>(given.bytes, XATTR_SIZE_MAX)));
  return client::GetXattr(*path_end.attachment, path_end.target, Caller::Current(), name,
                          {given.value, given.bytes});
}

Outcome SetValue(RoutedSyscall& routed, int path_flags, const char* text, XattrArguments given) {
  if ((given.flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return Status(EINVAL);
  TRY_ASSIGN(const std::string_view name, XattrName(text));
  if (given.bytes > XATTR_SIZE_MAX) return Status(E2BIG);
  TRY(CheckInput(given.value, given.bytes));
  PathEnd path_end;
  TRY(FindTarget(routed, path_flags, path_end));
  return Done(client::SetXattr(*path_end.attachment, path_end.target, Caller::Current(), name,
                               {given.value, given.bytes}, given.flags));
}

Outcome ListNames(RoutedSyscall& routed, int path_flags, char* list, size_t bytes) {
  PathEnd path_end;
  TRY(FindTarget(routed, path_flags, path_end));
  TRY(CheckOutput(list, std::min<size_t>(bytes, XATTR_LIST_MAX)));
  return client::ListXattrs(*path_end.attachment, path_end.target, Caller::Current(),
                            {list, bytes});
}

Outcome RemoveValue(RoutedSyscall& routed, int path_flags, const char* text) {
  TRY_ASSIGN(const std::string_view name, XattrName(text));
  PathEnd path_end;
  TRY(FindTarget(routed, path_flags, path_end));
  return Done(client::RemoveXattr(*path_end.attachment, path_end.target, Caller::Current(), name));
}

// The three older forms of each of those differ only in their first argument.

uint32_t ValueBytes(const RoutedSyscall& routed) { return std::min<size_t>(routed[3], UINT32_MAX); }

template <int kFlags>
Outcome GetXattr(RoutedSyscall& r) {
  return GetValue(r, kFlags, r[1], {r[2], ValueBytes(r), 0});
}
template <int kFlags>
Outcome SetXattr(RoutedSyscall& r) {
  return SetValue(r, kFlags, r[1], {r[2], ValueBytes(r), r[4]});
}
template <int kFlags>
Outcome ListXattrs(RoutedSyscall& r) {
  return ListNames(r, kFlags, r[1], r[2]);
}
template <int kFlags>
Outcome RemoveXattr(RoutedSyscall& r) {
  return RemoveValue(r, kFlags, r[1]);
}

// For a structure that later kernels may lengthen.
Status CheckSize(size_t bytes, size_t least) {
  return Status(bytes < least ? EINVAL : bytes > kPageBytes ? E2BIG : 0);
}

bool IsZero(std::span<const char> bytes) {
  return std::ranges::all_of(bytes, [](char byte) { return byte == 0; });
}

template <auto kServe>
Outcome WithXattrArguments(RoutedSyscall& routed) {
  const std::span<const char> given(static_cast<const char*>(routed[4]),
                                    static_cast<size_t>(routed[5]));
  TRY(CheckSize(given.size(), sizeof(XattrArguments)));
  TRY(CheckInput(given.data(), given.size()));
  if (!IsZero(given.subspan(sizeof(XattrArguments)))) return Status(E2BIG);
  return kServe(routed, routed[2], routed[3], *static_cast<const XattrArguments*>(routed[4]));
}

// No inode has any of chattr's flags, or a project.
Outcome UseFileFlags(RoutedSyscall& routed) {
  constexpr size_t kLeastBytes = 24;
  const std::span<char> flags(static_cast<char*>(routed[2]), static_cast<size_t>(routed[3]));
  TRY(CheckSize(flags.size(), kLeastBytes));
  PathEnd path_end;
  TRY(FindTarget(routed, routed[4], path_end));
  if (routed.call.number == kFileSetattr) {
    TRY(CheckInput(flags.data(), flags.size()));
    if (!Caller::Current().ActsAsOwner(path_end.target)) return Status(EPERM);
    return Done(Status(IsZero(flags) ? 0 : EOPNOTSUPP));
  }
  TRY(CheckOutput(flags.data(), flags.size()));
  std::ranges::fill(flags, 0);
  return 0;
}

constexpr Route kRoutes[] = {
    OnPath(SYS_chmod, Plain(0), [](RoutedSyscall& r) { return ChangeMode(r, r[1], 0); }),
    OnFileOrFifo(SYS_fchmod, [](RoutedSyscall& r) { return ChangeMode(r, r[1], 0); }),
    OnPath(SYS_fchmodat, At(0), [](RoutedSyscall& r) { return ChangeMode(r, r[2], 0); }),
    OnPath(kFchmodat2, At(0), [](RoutedSyscall& r) { return ChangeMode(r, r[2], r[3]); }),
    OnPath(SYS_chown, Plain(0), [](RoutedSyscall& r) { return ChangeOwner(r, r[1], r[2], 0); }),
    OnPath(SYS_lchown, Plain(0),
           [](RoutedSyscall& r) { return ChangeOwner(r, r[1], r[2], kNoFollow); }),
    OnFileOrFifo(SYS_fchown, [](RoutedSyscall& r) { return ChangeOwner(r, r[1], r[2], 0); }),
    OnPath(SYS_fchownat, At(0), [](RoutedSyscall& r) { return ChangeOwner(r, r[2], r[3], r[4]); }),
    OnPath(SYS_utime, Plain(0), [](RoutedSyscall& r) { return ChangeSecondTimes(r, r[1]); }),
    OnPath(SYS_utimes, Plain(0), [](RoutedSyscall& r) { return ChangeMicrosecondTimes(r, r[1]); }),
    OnPath(SYS_futimesat, At(0), [](RoutedSyscall& r) { return ChangeMicrosecondTimes(r, r[2]); }),
    OnPath(
        SYS_utimensat, At(0), [](RoutedSyscall& r) { return ChangeTimes(r, r[2], r[3]); },
        ScreenTimes),
    OnPath(SYS_getxattr, Plain(0), GetXattr<0>),
    OnPath(SYS_lgetxattr, Plain(0), GetXattr<kNoFollow>),
    OnFileOrFifo(SYS_fgetxattr, GetXattr<0>),
    OnPath(SYS_setxattr, Plain(0), SetXattr<0>),
    OnPath(SYS_lsetxattr, Plain(0), SetXattr<kNoFollow>),
    OnFileOrFifo(SYS_fsetxattr, SetXattr<0>),
    OnPath(SYS_listxattr, Plain(0), ListXattrs<0>),
    OnPath(SYS_llistxattr, Plain(0), ListXattrs<kNoFollow>),
    OnFileOrFifo(SYS_flistxattr, ListXattrs<0>),
    OnPath(SYS_removexattr, Plain(0), RemoveXattr<0>),
    OnPath(SYS_lremovexattr, Plain(0), RemoveXattr<kNoFollow>),
    OnFileOrFifo(SYS_fremovexattr, RemoveXattr<0>),
    OnPath(kGetxattrat, At(0), WithXattrArguments<GetValue>),
    OnPath(kSetxattrat, At(0), WithXattrArguments<SetValue>),
    OnPath(kListxattrat, At(0), [](RoutedSyscall& r) { return ListNames(r, r[2], r[3], r[4]); }),
    OnPath(kRemovexattrat, At(0), [](RoutedSyscall& r) { return RemoveValue(r, r[2], r[3]); }),
    OnPath(kFileGetattr, At(0), UseFileFlags),
    OnPath(kFileSetattr, At(0), UseFileFlags),
};

}  // namespace

Routes AttributeRoutes() { return kRoutes; }

}  // namespace evfs::posix
