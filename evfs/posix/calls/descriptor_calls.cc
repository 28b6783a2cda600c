// Copying, comparing and closing descriptors.

#include <linux/kcmp.h>

#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

using client::OwnDescriptors;

Status MakeRoomForCopy(int original, int copy) {
  DescriptorTable& descriptors = Process::current()->descriptors;
  if (descriptors.Find(original) != nullptr) TRY(descriptors.MakeRoom(copy));
  return Sidecars::Peek(original) != nullptr ? Sidecars::MakeRoom(copy) : Status();
}

Outcome DuplicateOnto(RoutedSyscall& routed) {
  if (OwnDescriptors::current()->Contains(routed[0])) return Status(EBADF);
  if (OwnDescriptors::current()->Contains(routed[1])) {
    TRY(OwnDescriptors::current()->MoveAside(routed[1]));
  }
  // Before the kernel closes what is there. A number that is out of range is its to refuse.
  if (MakeRoomForCopy(routed[0], routed[1]).code() == ENOMEM) return Status(ENOMEM);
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
  for (uint32_t fd = first; fd <= last && fd < Sidecars::end; ++fd) {
    Sidecars::Remove(static_cast<int>(fd));
  }
  while (first <= std::min<uint32_t>(last, INT_MAX)) {
    const uint32_t own = OwnDescriptors::current()->NextFrom(static_cast<int>(first));
    if (own > first) Kernel(SYS_close_range, first, std::min(own - 1, last), 0);
    first = own + 1;
  }
  return 0;
}

// All placeholders are one file to the kernel.
Verdict ScreenCompare(const Route&, Syscall& call) {
  const long self = Kernel(SYS_getpid);
  return ServeIf(call.Arg<int>(2) == KCMP_FILE && call.Arg<pid_t>(0) == self &&
                 call.Arg<pid_t>(1) == self && Concerns(call.Arg<int>(3)) &&
                 Concerns(call.Arg<int>(4)));
}

Outcome Compare(RoutedSyscall& routed) {
  const File* const first = Process::current()->descriptors.Find(routed[3]);
  const File* const second = Process::current()->descriptors.Find(routed[4]);
  if (first == nullptr || second == nullptr) return Status(EBADF);
  if (&first->description() == &second->description()) return 0;
  return std::less()(&first->description(), &second->description()) ? 1 : 2;
}

constexpr Route kRoutes[] = {
    OnAnyFile(SYS_close, [](RoutedSyscall& r) { return Close(r[0]); }),
    {SYS_close_range, ScreenNothing, [](RoutedSyscall& r) { return CloseRange(r[0], r[1], r[2]); }},
    OnAnyFile(SYS_dup, Duplicate),
    {SYS_dup2, ScreenWithSidecars<0, 1>, DuplicateOnto},
    {SYS_dup3, ScreenWithSidecars<0, 1>, DuplicateOnto},
    {SYS_kcmp, ScreenCompare, Compare},
};

}  // namespace

Routes DescriptorRoutes() { return kRoutes; }

Outcome Duplicate(RoutedSyscall& routed) {
  Process& process = *Process::current();
  if (OwnDescriptors::current()->Contains(routed[0])) return Status(EBADF);
  File* file = process.descriptors.Find(routed[0]);
  if (file != nullptr && !file->Retain()) return Status(EBADF);
  Outcome copy = routed.RunInKernel();
  if (!copy.ok() || *copy == static_cast<int>(routed[0])) {
    if (file != nullptr) file->Release();
    return copy;
  }
  const int fd = static_cast<int>(*copy);
  Sidecars::Remove(fd);
  Sidecar* const sidecar = Sidecars::Peek(routed[0]);
  const Status noted = file != nullptr      ? process.descriptors.MakeRoom(fd)
                       : sidecar != nullptr ? Sidecars::Install(fd, *sidecar)
                                            : Status();
  if (!noted.ok()) {
    Kernel(SYS_close, fd);
    if (file != nullptr) file->Release();
    return noted;
  }
  process.Install(fd, file);
  return copy;
}

Outcome ServeWithSidecar(RoutedSyscall& routed) {
  const Sidecar* const sidecar = Sidecars::Peek(routed[0]);
  if (sidecar == nullptr) return Outside();
  const long number = routed.call.number;
  const int command = routed[1];
  if (number == SYS_dup ||
      (number == SYS_fcntl && (command == F_DUPFD || command == F_DUPFD_CLOEXEC))) {
    return Duplicate(routed);
  }
  if (number != SYS_close)
    return sidecar->kind->serve != nullptr ? sidecar->kind->serve(routed) : Outside();
  Sidecars::Remove(routed[0]);
  return Outside();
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
