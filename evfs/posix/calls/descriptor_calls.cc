// Opening, copying, controlling, locking and closing descriptors.

#include <linux/fs.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/ioctl.h>

#include "evfs/client/data/locks.h"
#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/maps/maps_file.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

using client::LockKind;
using client::OwnDescriptors;

template <int kFlagsArgument>
Verdict ScreenOpen(const Route& route, Syscall& call) {
  const bool creates = (call.Arg<int>(kFlagsArgument) & O_CREAT) != 0;
  return creates ? ScreenNewPath(route, call) : ScreenPaths(route, call);
}

Outcome OpenHow(Path& path, const open_how* how, size_t bytes) {
  if (bytes < sizeof(open_how)) return Status(EINVAL);
  TRY(CheckInput(how));
  if (how->resolve == 0) return Open(path, static_cast<int>(how->flags), how->mode);
  // The kernel must be the one to apply such limits. Programs fall back on openat() after ENOSYS.
  PathEnd path_end;
  const bool outside =
      path.Find(client::EndingForOpen(static_cast<int>(how->flags)), path_end).code() == kOutside;
  return outside && path.replacement() == nullptr ? Outside() : Status(ENOSYS);
}

// Has the kernel copy the first argument, and makes the copy stand for the same file.
Outcome Duplicate(RoutedSyscall& routed) {
  Process& process = *Process::current();
  if (OwnDescriptors::current()->Contains(routed[0])) return Status(EBADF);
  File* file = process.descriptors.Find(routed[0]);
  if (file != nullptr && !file->Retain()) return Status(EBADF);
  Outcome copy = routed.RunInKernel();
  if (copy.ok() && file != nullptr && *copy >= DescriptorTable::kCapacity) {
    Kernel(SYS_close, *copy);
    copy = Status(EMFILE);
  }
  if (copy.ok() && *copy != static_cast<int>(routed[0])) {
    process.Install(static_cast<int>(*copy), file);
  } else if (file != nullptr) {
    file->Release();
  }
  return copy;
}

Outcome DuplicateOnto(RoutedSyscall& routed) {
  if (OwnDescriptors::current()->Contains(routed[0])) return Status(EBADF);
  if (OwnDescriptors::current()->Contains(routed[1])) {
    TRY(OwnDescriptors::current()->MoveAside(routed[1]));
  }
  return Duplicate(routed);
}

Outcome CloseRange(uint32_t first, uint32_t last, uint32_t flags) {
  if (first > last || (flags & ~CLOSE_RANGE_UNSHARE) != 0) return Outside();
  Process& process = *Process::current();
  // Asks for nothing but whether the kernel has the call, and for the unsharing.
  TRY(TryKernel(SYS_close_range, UINT32_MAX, UINT32_MAX, flags));
  for (uint32_t fd = first; fd <= last && fd < process.descriptors.end(); ++fd) {
    process.Install(static_cast<int>(fd), nullptr);
  }
  while (first <= std::min<uint32_t>(last, INT_MAX)) {
    const uint32_t own = OwnDescriptors::current()->NextFrom(static_cast<int>(first));
    if (own > first) Kernel(SYS_close_range, first, std::min(own - 1, last), 0);
    first = own + 1;
  }
  return 0;
}

Outcome Lock(File& file, LockKind kind, const struct flock* range, bool wait) {
  if (file.path_only()) return Status(EBADF);
  TRY(CheckInput(range));
  if (!wait) return Done(client::Lock(file, kind, *range, 0));
  // A wait for a record lock is a cancellation point, so a thread comes up now and then to look.
  constexpr int64_t kCancelCheckNs = 370 * kMillisecondNs;
  const bool cancellable = MayBeCancelled() && kind != LockKind::kFlock;
  while (true) {
    Status taken = client::Lock(file, kind, *range, cancellable ? kCancelCheckNs : INT64_MAX);
    if (taken.code() != ETIMEDOUT) return Done(taken);
    pthread_testcancel();
  }
}

Outcome TestLock(File& file, LockKind kind, struct flock* range) {
  TRY(CheckOutput(range));
  return Done(client::TestLock(file, kind, *range));
}

Outcome LockWhole(File& file, int operation) {
  const int type = operation & ~LOCK_NB;
  if (type != LOCK_SH && type != LOCK_EX && type != LOCK_UN) return Status(EINVAL);
  struct flock whole = {};
  whole.l_type = type == LOCK_SH ? F_RDLCK : type == LOCK_EX ? F_WRLCK : F_UNLCK;
  return Lock(file, LockKind::kFlock, &whole, (operation & LOCK_NB) == 0);
}

Outcome SetFlags(File& file, int flags) {
  constexpr int kSettable = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;
  if ((flags & ~file.flags() & O_NOATIME) != 0) {
    shm::Attributes attributes;
    TRY(file.attachment().ReadAttributes(file.node(), attributes));
    if (!Caller::Current().ActsAsOwner(attributes)) return Status(EPERM);
  }
  if ((flags & O_DIRECT) != 0 && !file.regular()) return Status(EINVAL);
  file.description().open_flags = (file.flags() & ~kSettable) | (flags & kSettable);
  return 0;
}

Outcome Control(RoutedSyscall& routed) {
  File& file = *routed.file;
  const int command = routed[1];
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return Duplicate(routed);
  if (command == F_GETFD || command == F_SETFD) return Outside();
  if (SetsLock(command)) return SetLock(file, command, routed[2]);
  TRY(file.attachment().CheckAlive());
  if (command == F_GETFL) return file.flags();
  TRY(CheckUsable(file));
  switch (command) {
    case F_SETFL:
      return SetFlags(file, routed[2]);
    case F_GETLK:
      return TestLock(file, LockKind::kProcess, routed[2]);
    case F_OFD_GETLK:
      return TestLock(file, LockKind::kOpenFile, routed[2]);
    case F_GETLEASE:
      return F_UNLCK;
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
      return Status(EBADF);
    default:
      return Status(EINVAL);
  }
}

Outcome ControlDevice(File& file, int fd, uint32_t command, int* value) {
  switch (command) {
    case FIOCLEX:
    case FIONCLEX:
      return TryKernel(SYS_fcntl, fd, F_SETFD, command == FIOCLEX ? FD_CLOEXEC : 0);
    case FIONBIO:
      TRY(CheckInput(value));
      return SetFlags(file, *value != 0 ? file.flags() | O_NONBLOCK : file.flags() & ~O_NONBLOCK);
    case FIONREAD: {
      if (!file.regular()) return Status(ENOTTY);
      TRY(CheckOutput(value));
      TRY_ASSIGN(const uint64_t size_bytes, client::SizeOf(file));
      TRY_ASSIGN(const long offset_bytes, client::Seek(file, 0, SEEK_CUR));
      *value = static_cast<int>(size_bytes - offset_bytes);
      return 0;
    }
    case FICLONE:
    case FICLONERANGE:
    case FIDEDUPERANGE:
      return Status(EOPNOTSUPP);
    default:
      return Status(ENOTTY);
  }
}

Verdict ScreenIoctl(const Route&, Syscall& call) {
  const bool clones = call.Arg<uint32_t>(1) == FICLONE && Concerns(call.Arg<int>(2));
  if (!clones || Concerns(call.Arg<int>(0))) return ServeIf(Concerns(call.Arg<int>(0)));
  call.result = -EXDEV;
  return Verdict::kDone;
}

constexpr Route kRoutes[] = {
    OnPath(
        SYS_open, Plain(0), [](RoutedSyscall& r) { return Open(r.path, r[1], r[2]); },
        ScreenOpen<1>),
    OnPath(
        SYS_openat, At(0), [](RoutedSyscall& r) { return Open(r.path, r[2], r[3]); },
        ScreenOpen<2>),
    OnNewPath(SYS_openat2, At(0), [](RoutedSyscall& r) { return OpenHow(r.path, r[2], r[3]); }),
    OnNewPath(SYS_creat, Plain(0),
              [](RoutedSyscall& r) { return Open(r.path, O_CREAT | O_WRONLY | O_TRUNC, r[1]); }),
    OnAnyFile(SYS_close, [](RoutedSyscall& r) { return Close(r[0]); }),
    {SYS_close_range, ScreenNothing, [](RoutedSyscall& r) { return CloseRange(r[0], r[1], r[2]); }},
    OnAnyFile(SYS_dup, Duplicate),
    {SYS_dup2, ScreenDescriptors<0, 1>, DuplicateOnto},
    {SYS_dup3, ScreenDescriptors<0, 1>, DuplicateOnto},
    OnAnyFile(SYS_fcntl, Control),
    OnAnyFile(SYS_flock, [](RoutedSyscall& r) { return LockWhole(*r.file, r[1]); }),
    {SYS_ioctl, ScreenIoctl,
     [](RoutedSyscall& r) { return ControlDevice(*r.file, r[0], r[1], r[2]); },
     Route::Needs::kUsableFile},
};

}  // namespace

Routes DescriptorRoutes() { return kRoutes; }

Outcome Open(Path& path, int flags, mode_t mode) {
  TRY_ASSIGN(flags, client::CheckOpenFlags(flags));
  Process& process = *Process::current();
  while (true) {
    PathEnd path_end;
    const Status found = path.Find(client::EndingForOpen(flags), path_end);
    if (found.code() == kOutside && !path.entered()) return OpenMapsFile(path.text(), flags);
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
        client::Open(path_end, Caller::Current(), flags, mode & ~process.umask);
    if (file.code() == EAGAIN) continue;
    if (!file.ok()) return file.status();
    process.Install(fd.get(), *file);
    return fd.Release();
  }
}

Outcome SetLock(File& file, int command, const struct flock* range) {
  const bool own = command == F_OFD_SETLK || command == F_OFD_SETLKW;
  return Lock(file, own ? LockKind::kOpenFile : LockKind::kProcess, range,
              command == F_SETLKW || command == F_OFD_SETLKW);
}

Outcome Close(int fd) {
  Process& process = *Process::current();
  // The entry goes first: once the kernel frees the number, another thread may be given it.
  File* file = process.descriptors.Exchange(fd, nullptr);
  if (file == nullptr) return Status(EBADF);
  Kernel(SYS_close, fd);
  process.Drop(file);
  return 0;
}

}  // namespace evfs::posix
