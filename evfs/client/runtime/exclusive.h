// Mutual exclusion that needs nothing of libc.
#pragma once

#include <atomic>
#include <cstdint>

namespace evfs::client {

class Mutex {
 public:
  void lock();
  void unlock();

 private:
  enum : uint32_t { kFree, kHeld, kContended };
  std::atomic<uint32_t> state_ = kFree;
};

using SignalMask = uint64_t;
// Blocks every signal, and returns the mask to restore.
SignalMask BlockSignals();
void RestoreSignals(SignalMask mask);
// Whether restoring the mask will run a handler that has no SA_RESTART.
bool WouldInterrupt(SignalMask mask);

// The process's one lock, for rare changes: attaching, forking and mapping. Signals wait while it
// is held, so a handler can neither deadlock on it nor jump out of it. It nests.
class [[nodiscard]] Exclusive {
 public:
  Exclusive() { Enter(); }
  Exclusive(const Exclusive&) = delete;
  ~Exclusive() { Leave(); }

  static void Enter();
  static void Leave();
};

}  // namespace evfs::client
