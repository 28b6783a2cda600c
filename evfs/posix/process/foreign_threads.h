// Gives each foreign thread its variables: see client/runtime/this_thread.h.
#pragma once

#include "evfs/base/result.h"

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

}  // namespace evfs::posix
