// Opening.

#include <linux/openat2.h>

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/maps/maps_file.h"
#include "evfs/posix/process/mount_table.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

template <int kFlagsArgument>
Verdict ScreenOpen(const Route& route, Syscall& call) {
  if ((call.Arg<int>(kFlagsArgument) & O_CREAT) != 0) return ScreenNewPath(route, call);
  return MayNameMountTable(call.Arg<const char*>(kFlagsArgument - 1)) ? Verdict::kServe
                                                                      : ScreenPaths(route, call);
}

// With RESOLVE_IN_ROOT, an absolute path starts at the descriptor too.
Verdict ScreenOpenHow(const Route& route, Syscall& call) {
  return StartsInside(call.Arg<int>(0), nullptr) ? Verdict::kServe : ScreenNewPath(route, call);
}

Outcome OpenHow(Path& path, const open_how* how, size_t bytes) {
  // The kernel checks all else before it looks at the path.
  if (const Outcome tried = TryKernel(SYS_openat2, AT_FDCWD, "", how, bytes);
      tried.code() != ENOENT) {
    if (tried.ok()) Kernel(SYS_close, *tried);
    if (!tried.ok()) return tried;
  }
  path.Restrict(how->resolve);
  Outcome opened = Open(path, static_cast<int>(how->flags), how->mode);
  if (opened.code() != kOutside || !path.redirected()) return opened;
  return RoutedSyscall::WaitInKernel(SYS_open, {AsWord(path.replacement()), AsWord(how->flags)});
}

// For the files of /proc that would tell of memfds, or leave out the mounts.
Outcome OpenOutside(const Path& path, int flags) {
  if ((flags & (O_ACCMODE | O_PATH | O_DIRECTORY | O_CREAT)) != O_RDONLY || path.restricted()) {
    return Outside();
  }
  return MayNameMountTable(path.text()) ? OpenMountTable(path.dirfd(), path.text(), flags)
                                        : OpenMapsFile(path.text(), flags);
}

constexpr Route kRoutes[] = {
    OnPath(
        SYS_open, Plain(0), [](RoutedSyscall& r) { return Open(r.path, r[1], r[2]); },
        ScreenOpen<1>),
    OnPath(
        SYS_openat, At(0), [](RoutedSyscall& r) { return Open(r.path, r[2], r[3]); },
        ScreenOpen<2>),
    OnPath(
        SYS_openat2, At(0), [](RoutedSyscall& r) { return OpenHow(r.path, r[2], r[3]); },
        ScreenOpenHow),
    OnNewPath(SYS_creat, Plain(0),
              [](RoutedSyscall& r) { return Open(r.path, O_CREAT | O_WRONLY | O_TRUNC, r[1]); }),
};

}  // namespace

Routes OpenRoutes() { return kRoutes; }

Outcome Open(Path& path, int flags, mode_t mode) {
  TRY_ASSIGN(flags, client::CheckOpenFlags(flags));
  Process& process = *Process::current();
  while (true) {
    PathEnd path_end;
    const Status found = path.Find(client::EndingForOpen(flags), path_end);
    if (found.code() == kOutside && !path.entered()) return OpenOutside(path, flags);
    TRY(found);
    if (path_end.error != 0 && (flags & O_CREAT) == 0) return Status(path_end.error);
    if (path_end.error == 0 && S_ISFIFO(path_end.target.mode) && (flags & O_PATH) == 0) {
      TRY(client::MayOpen(path_end, Caller::Current(), flags));
      TRY_ASSIGN(const StandInPath fifo,
                 MakeFifoStandIn(*path_end.attachment, path_end.target.node));
      return path.Redirect(fifo.view());
    }
    // The descriptor comes first, so that running out of them creates and truncates nothing.
    TRY_ASSIGN(KernelFd fd,
               process.MakePlaceholder(*path_end.attachment, (flags & O_CLOEXEC) != 0));
    const Result<File*> file =
        client::Open(path_end, Caller::Current(), flags, {mode, process.umask});
    if (file.code() == EAGAIN) continue;
    if (!file.ok()) return file.status();
    process.Install(fd.get(), *file);
    return fd.Release();
  }
}

}  // namespace evfs::posix
