#include "evfs/client/runtime/exclusive.h"

#include <linux/futex.h>

#include <bit>
#include <csignal>

#include "evfs/client/runtime/kernel.h"

namespace evfs::client {
namespace {

[[gnu::used, gnu::retain, gnu::section(EVFS_CLIENT_SECTION)]] const char kMark = 1;

constinit Mutex process_mutex;
// Its address stands for the thread.
constinit thread_local char self = 0;
constinit std::atomic<const char*> holder = nullptr;
// The holder's. They are not its own variables, since a fork pays for each page that it changes.
constinit uint32_t depth = 0;
constinit SignalMask outer_mask = 0;

}  // namespace

void Mutex::lock() {
  uint32_t expected = kFree;
  if (state_.compare_exchange_strong(expected, kHeld)) return;
  while (state_.exchange(kContended) != kFree) {
    Kernel(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kContended, nullptr);
  }
}

void Mutex::unlock() {
  if (state_.exchange(kFree) == kContended) Kernel(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
}

SignalMask BlockSignals() {
  const SignalMask all = ~MaskOf(SIGBUS);
  SignalMask before = 0;
  Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
  return before;
}

void RestoreSignals(SignalMask mask) {
  Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof(mask));
}

bool WouldInterrupt(SignalMask mask) {
  SignalMask pending = 0;
  Kernel(SYS_rt_sigpending, &pending, sizeof(pending));
  for (pending &= ~mask; pending != 0; pending &= pending - 1) {
    SignalAction action;
    Kernel(SYS_rt_sigaction, std::countr_zero(pending) + 1, nullptr, &action, sizeof(mask));
    if (action.has_handler() && (action.flags & SA_RESTART) == 0) return true;
  }
  return false;
}

bool Exclusive::Held() { return holder.load(std::memory_order_relaxed) == &ThisThread(self); }

[[gnu::hot, gnu::noinline]] void Exclusive::Enter() {
  if (!Held()) {
    const SignalMask mask = BlockSignals();
    process_mutex.lock();
    outer_mask = mask;
    holder.store(&ThisThread(self), std::memory_order_relaxed);
  }
  ++depth;
}

[[gnu::hot, gnu::noinline]] void Exclusive::Leave() {
  if (--depth != 0) return;
  const SignalMask mask = outer_mask;
  holder.store(nullptr, std::memory_order_relaxed);
  process_mutex.unlock();
  RestoreSignals(mask);
}

}  // namespace evfs::client
