// What the client keeps for each thread, and what it may ask libc about threads.
//
// A static or a Go program makes its own threads and owns the thread pointer, so thread_local does
// not work there. Each such *foreign* thread has its variables behind the GS register instead.
#pragma once

#include <sched.h>
#include <sys/single_threaded.h>

#include "evfs/client/runtime/x86_64.h"

namespace evfs {

// Set while there is one thread, and never cleared.
inline constinit bool threads_are_foreign = false;
// Set before the library starts one of its own.
inline constinit bool has_hidden_threads = false;

// The only way to use a thread_local of the client's.
template <typename T>
[[gnu::always_inline]] inline T& ThisThread(T& variable) {
  if (!threads_are_foreign) [[likely]] {
    return variable;
  }
  const uintptr_t offset = reinterpret_cast<uintptr_t>(&variable) -
                           reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
  return *reinterpret_cast<T*>(ForeignThreadPointer() + offset);
}

inline bool MayHaveThreads() {
  return threads_are_foreign || has_hidden_threads || __libc_single_threaded == 0;
}
// By pthread_cancel() of the libc that the client is linked with.
inline bool MayBeCancelled() { return __libc_single_threaded == 0; }

inline int ThisProcessor() {
  if (!threads_are_foreign) return sched_getcpu();
  unsigned processor = 0;
  getcpu(&processor, nullptr);
  return static_cast<int>(processor);
}

}  // namespace evfs
