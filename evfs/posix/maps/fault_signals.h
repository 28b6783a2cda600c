// SIGBUS and SIGSEGV come to the library first. It fills a missing page of a mapping, or fails a
// call that was given a bad buffer, and passes all others on. The program sets and sees its own
// actions and masks, but the kernel never blocks SIGBUS, since a fault would then kill the process.
#pragma once

#include "evfs/posix/calls/route.h"

namespace evfs::posix {

inline constexpr client::SignalMask kBusMask = client::MaskOf(SIGBUS);

// Puts the library's handler in place, if it is not. Under Exclusive, or before there are threads.
void CatchFaults();
// At the start: takes over what the thread has inherited.
void UnblockBus();

// Under Exclusive: a mapping is about to be replaced, or to be inaccessible for a moment. A fault
// that cannot be served meanwhile waits for that to end, and is tried again.
void NoteRemapping();

// For an exec, which keeps a signal blocked or ignored.
class [[nodiscard]] ProgramsSignals {
 public:
  static bool Differ();

  ProgramsSignals();
  ProgramsSignals(const ProgramsSignals&) = delete;
  ~ProgramsSignals();
};

}  // namespace evfs::posix
