// How each system call is screened and served. Every *_calls.cc file lists its own.
#pragma once

#include <span>

#include "evfs/posix/intercept/intercept.h"
#include "evfs/posix/process/path.h"
#include "evfs/posix/process/sidecars.h"

namespace evfs::posix {

// A value for the program, an errno, or Outside().
using Outcome = Result<long>;

inline Outcome Done(Status status) {
  if (!status.ok()) return status;
  return 0;
}

// An argument, which becomes whatever type its use asks for.
struct Word {
  template <typename T>
    requires std::is_scalar_v<T>
  operator T() const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(value);
    } else {
      return static_cast<T>(value);
    }
  }

  long value;
};

// A call that is being served.
struct RoutedSyscall {
  Word operator[](int index) const { return {call.args[index]}; }
  // Makes the call in the kernel, with any paths that have been replaced.
  Outcome RunInKernel() const;
  // For a call that may block, in which the thread may be cancelled.
  static Outcome WaitInKernel(long number, const std::array<long, 6>& args);

  const struct Route& route;
  const Syscall& call;
  Path path;
  Path second_path;
  // For OnFile() and OnAnyFile(): the first argument's.
  File* file = nullptr;
};

// Which arguments make up a path.
struct PathArgument {
  int8_t dirfd = -1;
  int8_t text = -1;
};
constexpr PathArgument Plain(int8_t text) { return {-1, text}; }
constexpr PathArgument At(int8_t dirfd) { return {dirfd, static_cast<int8_t>(dirfd + 1)}; }

struct Route {
  // Under the limits of ScreenSyscall(). It runs for every such call, so it has to be quick.
  using Screen = Verdict (*)(const Route&, Syscall&);
  using Serve = Outcome (*)(RoutedSyscall&);
  enum class Needs : uint8_t { kNothing, kAnyFile, kUsableFile, kUsableFileOrFifo };

  long number = 0;
  Screen screen = nullptr;
  Serve serve = nullptr;
  Needs needs = Needs::kNothing;
  PathArgument path = {};
  PathArgument second_path = {};
};

// Whether the descriptor stands for a file of a mount, or is one of the library's own.
inline bool Concerns(int fd) {
  return Process::current()->descriptors.Find(fd) != nullptr ||
         client::OwnDescriptors::current()->Contains(fd);
}
inline Verdict ServeIf(bool condition) { return condition ? Verdict::kServe : Verdict::kPass; }

template <int... kArguments>
Verdict ScreenDescriptors(const Route&, Syscall& call) {
  return ServeIf((Concerns(call.Arg<int>(kArguments)) || ...));
}
template <int... kArguments>
Verdict ScreenWithSidecars(const Route&, Syscall& call) {
  return ServeIf(((Concerns(call.Arg<int>(kArguments)) ||
                   Sidecars::Peek(call.Arg<int>(kArguments)) != nullptr) ||
                  ...));
}
inline Verdict ScreenNothing(const Route&, Syscall&) { return Verdict::kServe; }
Verdict ScreenPaths(const Route& route, Syscall& call);
// For a call on the attributes of a descriptor, which may be a FIFO's.
Verdict ScreenFileOrFifo(const Route& route, Syscall& call);
// For a call that may create its last path.
Verdict ScreenNewPath(const Route& route, Syscall& call);
// For a screen that must see the kernel's answer: makes the call, and sets its result.
void RunFromScreen(Syscall& call);

// A call on the descriptor in its first argument. OnFile() refuses one opened with O_PATH.
constexpr Route OnFile(long number, Route::Serve serve) {
  return {number, ScreenWithSidecars<0>, serve, Route::Needs::kUsableFile};
}
constexpr Route OnAnyFile(long number, Route::Serve serve) {
  return {number, ScreenWithSidecars<0>, serve, Route::Needs::kAnyFile};
}
constexpr Route OnFileOrFifo(long number, Route::Serve serve) {
  return {number, ScreenFileOrFifo, serve, Route::Needs::kUsableFileOrFifo};
}
constexpr Route OnPath(long number, PathArgument path, Route::Serve serve,
                       Route::Screen screen = ScreenPaths) {
  return {number, screen, serve, Route::Needs::kNothing, path};
}
constexpr Route OnNewPath(long number, PathArgument path, Route::Serve serve) {
  return OnPath(number, path, serve, ScreenNewPath);
}
constexpr Route OnTwoPaths(long number, PathArgument from, PathArgument to, Route::Serve serve) {
  return {number, ScreenNewPath, serve, Route::Needs::kNothing, from, to};
}

using Routes = std::span<const Route>;
Routes AioRoutes();
Routes AttributeRoutes();
Routes ControlRoutes();
Routes DataRoutes();
Routes DescriptorRoutes();
Routes DirectoryRoutes();
Routes ExecRoutes();
Routes ForkRoutes();
Routes IdentityRoutes();
Routes MappingRoutes();
Routes NameRoutes();
Routes OpenRoutes();
Routes PollRoutes();
Routes RefusedRoutes();
Routes ResidencyRoutes();
Routes RingRoutes();
Routes SignalRoutes();
Routes SocketRoutes();
Routes StatusRoutes();
Routes TransferRoutes();
Routes WatchRoutes();

// At the start, before any code is rewritten.
void ListRoutes();
Wanted WantsCall(long number);

// For a call that a program asks for in some other way than a system call.
const Route* RouteOf(long number);
long RunAsIfMade(Syscall call);
// The same with a file in place of the descriptor in its first argument.
long RunOnFile(File& file, const Syscall& call);

// Not an errno either: the kernel gets the call, and FinishSyscall() runs after it.
inline constexpr int kWatch = kOutside + 1;

}  // namespace evfs::posix
