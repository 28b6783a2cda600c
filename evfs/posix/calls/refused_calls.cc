// Calls that only a file system in the kernel can serve.

#include "evfs/posix/calls/route.h"

namespace evfs::posix {
namespace {

// Newer than the oldest kernel headers that this builds with.
enum : long { kSetxattrat = 463, kGetxattrat, kListxattrat, kRemovexattrat };

template <int kError, int kFlags = 0>
Outcome Refuse(RoutedSyscall& routed) {
  // Each of these gives a null path a meaning of its own.
  if (routed.path.text() == nullptr && routed.path.dirfd() == AT_FDCWD) return Outside();
  PathEnd path_end;
  TRY(routed.path.FindExisting(kFlags | AT_EMPTY_PATH, path_end));
  return Status(kError);
}

constexpr Route kRoutes[] = {
    OnPath(SYS_inotify_add_watch, Plain(1), Refuse<EOPNOTSUPP>),
    OnPath(SYS_fanotify_mark, At(3), Refuse<EOPNOTSUPP>),
    OnPath(SYS_name_to_handle_at, At(0), Refuse<EOPNOTSUPP, AT_SYMLINK_NOFOLLOW>),
    OnPath(SYS_chroot, Plain(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_mount, Plain(1), Refuse<EOPNOTSUPP>),
    OnPath(SYS_open_tree, At(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_umount2, Plain(0), Refuse<EINVAL>),
    OnPath(SYS_swapon, Plain(0), Refuse<EINVAL>),
    OnPath(SYS_acct, Plain(0), Refuse<EOPNOTSUPP>),
    OnFile(SYS_getdents, [](RoutedSyscall&) -> Outcome { return Status(ENOSYS); }),
    // After ENOSYS, programs use the older forms.
    OnPath(kSetxattrat, At(0), Refuse<ENOSYS, AT_SYMLINK_NOFOLLOW>),
    OnPath(kGetxattrat, At(0), Refuse<ENOSYS, AT_SYMLINK_NOFOLLOW>),
    OnPath(kListxattrat, At(0), Refuse<ENOSYS, AT_SYMLINK_NOFOLLOW>),
    OnPath(kRemovexattrat, At(0), Refuse<ENOSYS, AT_SYMLINK_NOFOLLOW>),
};

}  // namespace

Routes RefusedRoutes() { return kRoutes; }

}  // namespace evfs::posix
