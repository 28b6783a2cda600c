#pragma once

#include <sched.h>
#include <sys/wait.h>

#include "evfs/client/runtime/exclusive.h"
#include "evfs/client/runtime/memory.h"

namespace evfs::client {

// Runs `function` in a process that shares this one's memory, and gives its wait status. Unless
// it execs, the program gets no SIGCHLD for it and its wait() does not see it. The function runs
// with all signals blocked, and may enter the kernel only through Kernel().
template <typename Function>
Result<int> RunHiddenChild(long clone_flags, Function function) {
  TRY_ASSIGN(const Pages stack, Pages::Allocate(64 * kKiB));
  const SignalMask mask = BlockSignals();
  const long child = CloneAndRun(
      clone_flags | CLONE_VM | CLONE_VFORK, stack.get() + stack.bytes(),
      [](void* erased) { (*static_cast<Function*>(erased))(); }, &function);
  int status = 0;
  if (child > 0) Kernel(SYS_wait4, child, &status, __WALL, nullptr);
  RestoreSignals(mask);
  if (child < 0) return Status(static_cast<int>(-child));
  return status;
}

}  // namespace evfs::client
