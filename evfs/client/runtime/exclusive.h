// Mutual exclusion that needs nothing of libc.
#pragma once

#include <atomic>
#include <csignal>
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
constexpr SignalMask MaskOf(int signal) { return SignalMask{1} << (signal - 1); }
// As the kernel has it.
struct SignalAction {
  bool has_handler() const { return handler != SIG_DFL && handler != SIG_IGN; }

  sighandler_t handler = nullptr;
  uint64_t flags = 0;
  const void* restorer = nullptr;
  SignalMask mask = 0;
};

// Blocks every signal but SIGBUS, which fills mapped pages. Returns the mask to restore.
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
  // By the calling thread.
  static bool Held();
};

}  // namespace evfs::client
