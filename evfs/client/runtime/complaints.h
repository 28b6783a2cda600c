// The client's messages to the user. Any thread, signal handlers included.
#pragma once

#include "evfs/base/text.h"
#include "evfs/client/runtime/kernel.h"

namespace evfs {

// Where this thread's complaints go, and those of an engine that it fails to start.
inline constinit thread_local int complaint_fd = 2;

// Writes one line for the user.
template <typename... Pieces>
[[gnu::cold, gnu::noinline]] void Complain(const Pieces&... pieces) {
  Text<1536> line;
  ((line << "evfs: ") << ... << pieces) << "\n";
  Kernel(SYS_write, ThisThread(complaint_fd), line.c_str(), line.size());
}

// The same, and it ends the program.
template <typename... Pieces>
[[noreturn]] void RefuseToStart(const Pieces&... pieces) {
  Complain(pieces...);
  Kernel(SYS_exit_group, 1);
  __builtin_unreachable();
}

}  // namespace evfs
