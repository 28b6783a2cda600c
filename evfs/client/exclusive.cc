#include "evfs/client/exclusive.h"

#include <linux/futex.h>

#include <csignal>

#include "evfs/client/kernel.h"

namespace evfs::client {
namespace {

constinit Mutex process_mutex;
constinit thread_local uint32_t depth = 0;
constinit thread_local SignalMask outer_mask = 0;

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
  const SignalMask all = UINT64_MAX;
  SignalMask before = 0;
  Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
  return before;
}

void RestoreSignals(SignalMask mask) {
  Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof(mask));
}

[[gnu::noinline]] void Exclusive::Enter() {
  if (depth == 0) {
    outer_mask = BlockSignals();
    process_mutex.lock();
  }
  ++depth;
}

[[gnu::noinline]] void Exclusive::Leave() {
  if (--depth != 0) return;
  process_mutex.unlock();
  RestoreSignals(outer_mask);
}

}  // namespace evfs::client
