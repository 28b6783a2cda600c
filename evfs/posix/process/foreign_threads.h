// Gives each foreign thread its variables: see client/runtime/this_thread.h.
#pragma once

#include <atomic>

#include "evfs/client/runtime/memory.h"

namespace evfs::posix {

// From here on the program may change the thread pointer. There must be only one thread.
void ExpectForeignThreads();

// Before the clone() that makes a thread. Until FinishThread(), signals wait, and the caller has
// the variables that the new thread will inherit.
Status BeginThread();
// After any clone(), on both sides. False if that was not one of these.
bool FinishThread(long result);
// In the child of a fork.
void KeepOwnThread();

// A thread of the library's own, which neither libc nor the program's runtime knows of. It takes
// no signal but its own faults.
class HiddenThread {
 public:
  // Waits for the end of its last run first.
  Status Start(void (*function)(void*), void* argument);
  void Join();

 private:
  client::Pages memory_;
  void (*function_)(void*) = nullptr;
  void* argument_ = nullptr;
  // The kernel clears it.
  std::atomic<int32_t> id_ = 0;
};

}  // namespace evfs::posix
