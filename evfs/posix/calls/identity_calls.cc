// Calls that change what the library remembers of the process: its ids, umask and limits.

#include <sys/prctl.h>

#include <tuple>

#include "evfs/posix/calls/route.h"

namespace evfs::posix {
namespace {

Verdict ScreenIds(const Route&, Syscall& call) {
  const std::array<long, 6>& args = call.args;
  call.result = EnterKernel(call.number, args[0], args[1], args[2]);
  if (call.number == SYS_setfsgid) Caller::ExpectOwnGid();
  Caller::Forget();
  return Verdict::kDone;
}

// Another user cannot reach the engine, so a process that may be about to become one attaches now.
Outcome ChangeUser(RoutedSyscall& routed) {
  for (size_t index = 0; index < setup->mount_count; ++index) {
    if (Kernel(SYS_geteuid) != setup->mounts()[index].settings.user) continue;
    std::ignore = Process::current()->volumes[index].AttachIfServed();
  }
  Outcome changed = routed.RunInKernel();
  for (client::Volume& volume : Process::current()->volumes) volume.KeepWayBack();
  if (routed.call.number == SYS_setfsuid) Caller::ExpectOwnUid();
  Caller::Forget();
  return changed;
}

Verdict ScreenUmask(const Route&, Syscall& call) {
  Process::current()->umask = call.Arg<mode_t>(0) & ACCESSPERMS;
  return Verdict::kPass;
}

template <int kResourceArgument>
Verdict ScreenLimit(const Route&, Syscall& call) {
  const bool sets = call.args[kResourceArgument + 1] != 0;
  return ServeIf(call.Arg<int>(kResourceArgument) == RLIMIT_FSIZE ||
                 (sets && Process::current()->borrows()));
}

Verdict ScreenFilter(const Route&, Syscall& call) {
  return ServeIf(call.number == SYS_seccomp || call.Arg<int>(0) == PR_SET_SECCOMP);
}

// Afterwards it might be too late to make a session, and asking for the device might be fatal.
Outcome SetFilter(RoutedSyscall& /*routed*/) {
  Process::current()->StopBorrowing();
  for (const client::Volume& volume : Process::current()->volumes) {
    if (volume.current() != nullptr) volume.current()->device();
  }
  return Outside();
}

Outcome SetLimit(RoutedSyscall& routed) {
  Process::current()->StopBorrowing();
  Outcome set = routed.RunInKernel();
  Process::current()->LoadLimits();
  return set;
}

constexpr Route kRoutes[] = {
    {SYS_setuid, ScreenNothing, ChangeUser},
    {SYS_setreuid, ScreenNothing, ChangeUser},
    {SYS_setresuid, ScreenNothing, ChangeUser},
    {SYS_setfsuid, ScreenNothing, ChangeUser},
    {SYS_setgid, ScreenIds},
    {SYS_setregid, ScreenIds},
    {SYS_setresgid, ScreenIds},
    {SYS_setfsgid, ScreenIds},
    {SYS_setgroups, ScreenIds},
    {SYS_capset, ScreenIds},
    {SYS_umask, ScreenUmask},
    {SYS_setrlimit, ScreenLimit<0>, SetLimit},
    {SYS_prlimit64, ScreenLimit<1>, SetLimit},
    {SYS_seccomp, ScreenFilter, SetFilter},
    {SYS_prctl, ScreenFilter, SetFilter},
};

}  // namespace

Routes IdentityRoutes() { return kRoutes; }

}  // namespace evfs::posix
