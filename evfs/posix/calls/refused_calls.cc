// Calls that only a file system in the kernel can serve.

#include "evfs/posix/calls/route.h"

namespace evfs::posix {
namespace {

// Newer than the oldest kernel headers that this builds with.
constexpr long kOpenTreeAttr = 467;

template <int kError, int kFlags = 0>
Outcome Refuse(RoutedSyscall& routed) {
  // Each of these gives a null path a meaning of its own.
  if (routed.path.text() == nullptr && routed.path.dirfd() == AT_FDCWD) return Outside();
  PathEnd path_end;
  TRY(routed.path.FindExisting(kFlags | AT_EMPTY_PATH, path_end));
  return Status(kError);
}

template <int kError>
Outcome RefuseFile(RoutedSyscall&) {
  return Status(kError);
}

constexpr Route kRoutes[] = {
    OnPath(SYS_fanotify_mark, At(3), Refuse<EOPNOTSUPP>),
    OnPath(SYS_name_to_handle_at, At(0), Refuse<EOPNOTSUPP, AT_SYMLINK_NOFOLLOW>),
    OnPath(SYS_chroot, Plain(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_mount, Plain(1), Refuse<EOPNOTSUPP>),
    OnPath(SYS_open_tree, At(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_umount2, Plain(0), Refuse<EINVAL>),
    OnPath(SYS_swapon, Plain(0), Refuse<EINVAL>),
    OnPath(SYS_acct, Plain(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_swapoff, Plain(0), Refuse<EINVAL>),
    OnPath(SYS_pivot_root, Plain(0), Refuse<EINVAL>),
    OnPath(kOpenTreeAttr, At(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_move_mount, At(2), Refuse<EOPNOTSUPP>),
    OnPath(SYS_mount_setattr, At(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_fspick, At(0), Refuse<EOPNOTSUPP>),
    OnPath(SYS_quotactl, Plain(1), Refuse<ENOTBLK>),
    OnFile(SYS_getdents, RefuseFile<ENOSYS>),
    OnAnyFile(SYS_quotactl_fd, RefuseFile<ENOSYS>),
    OnFile(SYS_open_by_handle_at, RefuseFile<ESTALE>),
    // After this, programs give the kernel the bytes instead.
    OnFile(SYS_finit_module, RefuseFile<ENOSYS>),
};

}  // namespace

Routes RefusedRoutes() { return kRoutes; }

}  // namespace evfs::posix
