// The way of every intercepted system call: screened, and then served or left to the kernel.

#include <pthread.h>

#include "evfs/posix/calls/calls.h"
#include "evfs/posix/calls/route.h"
#include "evfs/posix/maps/kernel_buffers.h"
#include "evfs/posix/maps/mappings.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

EVFS_TABLE constinit std::array<const Route*, kSyscallLimit> routes{};

// Sets the thread's cancellation type for a while.
class CancelType {
 public:
  explicit CancelType(int type) {
    if (MayBeCancelled()) pthread_setcanceltype(type, &before_);
  }
  ~CancelType() {
    if (before_ >= 0) pthread_setcanceltype(before_, nullptr);
  }

 private:
  int before_ = -1;
};

long Enter(long number, const std::array<long, 6>& args) {
  return EnterKernel(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

[[gnu::noinline]] long EnterCancellably(long number, const std::array<long, 6>& args) {
  const CancelType asynchronous(PTHREAD_CANCEL_ASYNCHRONOUS);
  return Enter(number, args);
}

// Makes the call from here, as cancellable as it was at its site. It is inlined because the kernel
// spoils the prediction of every return that is pending.
[[gnu::always_inline]] inline long EnterInPlaceOf(const Syscall& call,
                                                  const std::array<long, 6>& args) {
  return FromSharedCancellableSite(call) ? EnterCancellably(call.number, args)
                                         : Enter(call.number, args);
}

int DirfdOf(const Syscall& call, PathArgument path) {
  return path.dirfd < 0 ? AT_FDCWD : call.Arg<int>(path.dirfd);
}
const char* TextOf(const Syscall& call, PathArgument path) {
  return path.text < 0 ? nullptr : call.Arg<const char*>(path.text);
}

std::array<long, 6> KernelArguments(const RoutedSyscall& routed) {
  std::array<long, 6> args = routed.call.args;
  if (const char* text = routed.path.replacement(); text != nullptr) {
    args[routed.route.path.text] = AsWord(text);
  }
  if (const char* text = routed.second_path.replacement(); text != nullptr) {
    args[routed.route.second_path.text] = AsWord(text);
  }
  return args;
}

// Whether the kernel has failed the call, and a mount proved to have no part in it. An exec is left
// out, since a script's first line is a further path.
bool KernelsFailureStands(const RoutedSyscall& routed) {
  const Syscall& call = routed.call;
  return call.result < 0 && !routed.path.entered() && !routed.second_path.entered() &&
         call.number != SYS_execve && call.number != SYS_execveat;
}

[[gnu::hot]] Outcome Serve(RoutedSyscall& routed) {
  Route::Serve serve = routed.route.serve;
  if (routed.route.needs != Route::Needs::kNothing) {
    routed.file = Process::current()->descriptors.Find(routed[0]);
    if (routed.file == nullptr) {
      if (Concerns(routed[0])) return Status(EBADF);
      if (routed.route.needs != Route::Needs::kUsableFileOrFifo) serve = ServeWithSidecar;
    } else if (routed.route.needs != Route::Needs::kAnyFile) {
      TRY(CheckUsable(*routed.file));
    }
  }
  // libc makes cancellation asynchronous around a call, which would leave this one half done.
  const CancelType deferred(PTHREAD_CANCEL_DEFERRED);
  return serve(routed);
}

Verdict Screen(Syscall& call) {
  const Route* route = RouteOf(call.number);
  return route != nullptr ? route->screen(*route, call) : Verdict::kPass;
}

[[gnu::always_inline]] inline RoutedSyscall Prepare(const Syscall& call) {
  const Route& route = *routes[call.number];
  return {.route = route,
          .call = call,
          .path = {DirfdOf(call, route.path), TextOf(call, route.path)},
          .second_path = {DirfdOf(call, route.second_path), TextOf(call, route.second_path)}};
}

[[gnu::always_inline]] inline Verdict ServeScreened(Syscall* call) {
  RoutedSyscall routed = Prepare(*call);
  const Outcome outcome = Serve(routed);
  if (outcome.code() == kWatch) return Verdict::kWatch;
  if (!outcome.ok() && KernelsFailureStands(routed)) return Verdict::kDone;
  if (outcome.code() != kOutside) {
    call->result = AsKernel(outcome);
  } else if (const std::array<long, 6> args = KernelArguments(routed); args != call->args) {
    call->result = EnterInPlaceOf(*call, args);
  } else if (call->result >= 0) {
    return Verdict::kPass;
  }
  return Verdict::kDone;
}

// In Syscall::result, for a call that has not been screened.
constexpr long kNeedsPages = LONG_MAX;

long RunUnscreened(Syscall& call) {
  call.result = 0;
  Verdict verdict = Screen(call);
  if (verdict == Verdict::kServe) verdict = ServeScreened(&call);
  return verdict == Verdict::kDone ? call.result : EnterInPlaceOf(call, call.args);
}

[[gnu::hot, gnu::noinline]] long ServeHere(void* erased) {
  auto* const call = static_cast<Syscall*>(erased);
  if (call->result != kNeedsPages) [[likely]] {
    return static_cast<long>(ServeScreened(call));
  }
  call->result = RunWithPages(*call, RunUnscreened);
  return static_cast<long>(Verdict::kDone);
}

}  // namespace

Outcome RoutedSyscall::RunInKernel() const {
  return FromKernel(Enter(call.number, KernelArguments(*this)));
}

Outcome RoutedSyscall::WaitInKernel(long number, const std::array<long, 6>& args) {
  return FromKernel(EnterCancellably(number, args));
}

void RunFromScreen(Syscall& call) { call.result = EnterInPlaceOf(call, call.args); }

const Route* RouteOf(long number) {
  return static_cast<size_t>(number) < routes.size() ? routes[number] : nullptr;
}

long RunAsIfMade(Syscall call) {
  call.result = 0;
  RoutedSyscall routed = Prepare(call);
  const Outcome outcome = Serve(routed);
  if (outcome.code() == kOutside) return Enter(call.number, KernelArguments(routed));
  return AsKernel(outcome);
}

long RunOnFile(File& file, const Syscall& call) {
  RoutedSyscall routed = Prepare(call);
  routed.file = &file;
  const Status usable = CheckUsable(file);
  const Outcome outcome = usable.ok() ? routed.route.serve(routed) : usable;
  return AsKernel(outcome);
}

[[gnu::flatten]] Verdict ScreenPaths(const Route& route, Syscall& call) {
  const char* text = TextOf(call, route.path);
  if (StartsInside(DirfdOf(call, route.path), text) ||
      (route.second_path.text >= 0 &&
       StartsInside(DirfdOf(call, route.second_path), TextOf(call, route.second_path)))) {
    return Verdict::kServe;
  }
  if (text == nullptr) return Verdict::kPass;
  if (setup->mount_hides_something) return Verdict::kServe;
  call.result = EnterInPlaceOf(call, call.args);
  return MountMayExplain(call.result) ? Verdict::kServe : Verdict::kDone;
}

Verdict ScreenFileOrFifo(const Route&, Syscall& call) {
  return ServeIf(Concerns(call.Arg<int>(0)) || IsFifoStandIn(call.Arg<int>(0)));
}

Verdict ScreenNewPath(const Route& route, Syscall& call) {
  const PathArgument last = route.second_path.text >= 0 ? route.second_path : route.path;
  return EndsLikeMount(TextOf(call, last)) ? Verdict::kServe : ScreenPaths(route, call);
}

void ListRoutes() {
  for (const Routes some :
       {AioRoutes(),       AttributeRoutes(), ControlRoutes(), DataRoutes(),     DescriptorRoutes(),
        DirectoryRoutes(), ExecRoutes(),      ForkRoutes(),    IdentityRoutes(), MappingRoutes(),
        NameRoutes(),      OpenRoutes(),      PollRoutes(),    RefusedRoutes(),  ResidencyRoutes(),
        RingRoutes(),      SignalRoutes(),    SocketRoutes(),  StatusRoutes(),   TransferRoutes(),
        WatchRoutes()}) {
    for (const Route& route : some) routes[route.number] = &route;
  }
}

Wanted WantsCall(long number) {
  if (RouteOf(number) != nullptr) return Wanted::kAlways;
  return MayTakeBuffers(number) ? Wanted::kIfPossible : Wanted::kNever;
}

extern "C" [[gnu::hot, gnu::used]] Verdict ScreenSyscall(Syscall* call) {
  if (!mappings.any_paged() || !NeedsPages(*call)) [[likely]] {
    return Screen(*call);
  }
  call->result = kNeedsPages;
  return Verdict::kServe;
}

extern "C" [[gnu::hot, gnu::used]] Verdict ServeSyscall(Syscall* call) {
  Process& process = *Process::current();
  if (process.spare_stack_end == nullptr) [[likely]] {
    return static_cast<Verdict>(ServeHere(call));
  }
  void* const stack_end = std::exchange(process.spare_stack_end, nullptr);
  const long verdict = CallOnStack(call, ServeHere, stack_end);
  process.spare_stack_end = stack_end;
  return static_cast<Verdict>(verdict);
}

}  // namespace evfs::posix
