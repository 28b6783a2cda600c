// fcntl(), flock() and ioctl().

#include <linux/fs.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/ioctl.h>

#include "evfs/client/data/locks.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

using client::LockKind;

// F_DUPFD_QUERY and F_CREATED_QUERY, which are newer than the oldest headers that this builds with.
enum : int { kQueryCopy = 1027, kQueryCreated };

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

// Only leases and dnotify would send the signal, but any open file remembers these.
Outcome ControlOwner(File& file, int command, Word argument) {
  shm::Description& description = file.description();
  if ((description.client_state.fetch_or(File::kHasOwner) & File::kHasOwner) == 0) {
    description.owner = description.owner_type = description.signal = 0;
  }
  const int number = argument;
  f_owner_ex owner = {number < 0 ? F_OWNER_PGRP : F_OWNER_PID,
                      number == INT_MIN ? 0 : std::abs(number)};
  switch (command) {
    case F_GETSIG:
      return description.signal.get();
    case F_SETSIG:
      if (number < 0 || number >= NSIG) return Status(EINVAL);
      description.signal = number;
      return 0;
    case F_GETOWN:
      return description.owner_type == F_OWNER_PGRP ? -description.owner : description.owner.get();
    case F_GETOWN_EX:
      TRY(CheckOutput<f_owner_ex>(argument));
      *static_cast<f_owner_ex*>(argument) = {static_cast<__pid_type>(description.owner_type.get()),
                                             description.owner};
      return 0;
    case F_SETOWN_EX:
      TRY(CheckInput<f_owner_ex>(argument));
      owner = *static_cast<f_owner_ex*>(argument);
      [[fallthrough]];
    default:
      if (static_cast<uint32_t>(owner.type) > F_OWNER_PGRP) return Status(EINVAL);
      if (owner.pid != 0 && Kernel(SYS_getpgid, owner.pid) == -ESRCH) return Status(ESRCH);
      description.owner_type = owner.type;
      description.owner = owner.pid;
      return 0;
  }
}

Outcome GetWriteHint(File& file, uint64_t* hint) {
  TRY(CheckOutput(hint));
  *hint = file.attachment().reader().view().inode(file.node().inode).write_hint;
  return 0;
}

Outcome SetWriteHint(File& file, const uint64_t* hint) {
  shm::Attributes attributes;
  TRY(file.attachment().ReadAttributes(file.node(), attributes));
  if (!Caller::Current().ActsAsOwner(attributes)) return Status(EPERM);
  TRY(CheckInput(hint));
  if (*hint > RWH_WRITE_LIFE_EXTREME) return Status(EINVAL);
  const shm::Call call = {.kind = shm::CallKind::kSetWriteHint,
                          .mode = static_cast<uint32_t>(*hint)};
  return Done(file.attachment().Call(file.MakeCall(call)).status());
}

Outcome IsCopyOf(const File& file, int other) {
  const File* const others = Process::current()->descriptors.Find(other);
  if (others != nullptr) return &others->description() == &file.description();
  return Concerns(other) ? Status(EBADF) : Done(TryKernel(SYS_fcntl, other, F_GETFD).status());
}

Outcome Control(RoutedSyscall& routed) {
  File& file = *routed.file;
  const int command = routed[1];
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return Duplicate(routed);
  if (command == F_GETFD || command == F_SETFD) return Outside();
  if (SetsLock(command)) return SetLock(file, command, routed[2]);
  TRY(file.attachment().CheckAlive());
  if (command == F_GETFL) return file.flags();
  if (command == kQueryCopy) return IsCopyOf(file, routed[2]);
  if (command == kQueryCreated) return (file.description().client_state & File::kCreated) != 0;
  TRY(CheckUsable(file));
  switch (command) {
    case F_GETOWN:
    case F_SETOWN:
    case F_GETOWN_EX:
    case F_SETOWN_EX:
    case F_GETSIG:
    case F_SETSIG:
      return ControlOwner(file, command, routed[2]);
    case F_GET_RW_HINT:
      return GetWriteHint(file, routed[2]);
    case F_SET_RW_HINT:
      return SetWriteHint(file, routed[2]);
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

Verdict ScreenIoctl(const Route& route, Syscall& call) {
  const bool clones = call.Arg<uint32_t>(1) == FICLONE && Concerns(call.Arg<int>(2));
  if (!clones || Concerns(call.Arg<int>(0))) return ScreenWithSidecars<0>(route, call);
  call.result = -EXDEV;
  return Verdict::kDone;
}

constexpr Route kRoutes[] = {
    OnAnyFile(SYS_fcntl, Control),
    OnAnyFile(SYS_flock, [](RoutedSyscall& r) { return LockWhole(*r.file, r[1]); }),
    {SYS_ioctl, ScreenIoctl,
     [](RoutedSyscall& r) { return ControlDevice(*r.file, r[0], r[1], r[2]); },
     Route::Needs::kUsableFile},
};

}  // namespace

Routes ControlRoutes() { return kRoutes; }

Outcome SetLock(File& file, int command, const struct flock* range) {
  const bool own = command == F_OFD_SETLK || command == F_OFD_SETLKW;
  return Lock(file, own ? LockKind::kOpenFile : LockKind::kProcess, range,
              command == F_SETLKW || command == F_OFD_SETLKW);
}

}  // namespace evfs::posix
