// The seam between the processor-specific interception and the dispatcher.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

namespace evfs {

// A system call as the program made it.
struct Syscall {
  template <typename T>
  T Arg(int index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(args[index]);
    } else {
      return static_cast<T>(args[index]);
    }
  }

  long number;
  std::array<long, 6> args;
  // A value or a negated errno, once the call is done. Not negative before.
  long result;
};

enum class Verdict : uint32_t {
  kDone,   // `result` is the answer.
  kPass,   // The kernel gets the call, from the place where the program made it.
  kWatch,  // The same, and then FinishSyscall() runs, in the parent and in the child.
  kServe,  // ServeSyscall() decides.
};

enum class Wanted : uint8_t { kNever, kIfPossible, kAlways };

// Says which calls must come to ScreenSyscall(). Others may come too.
using WantedCalls = Wanted (*)(long number);
inline constexpr long kSyscallLimit = 512;

// For a call that never returns, in memory that lives on: frees the stack that it has borrowed.
void ReleaseStackOf(const void* call);

// Whether the call, as given to ScreenSyscall() or ServeSyscall(), is from the one site that libc's
// cancellable calls share from glibc 2.41. A cancellation interrupts it there and nowhere else.
bool FromSharedCancellableSite(const Syscall& call);

// The dispatcher's side.
extern "C" {
// Only the baseline registers are saved around it, so it must not call libc's string functions.
Verdict ScreenSyscall(Syscall* call);
// These two may use any register.
Verdict ServeSyscall(Syscall* call);
// `call->result` is what the kernel returned. The call's number is no longer known.
Verdict FinishSyscall(Syscall* call);
}

}  // namespace evfs
