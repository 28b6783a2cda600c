#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "evfs/base/clock.h"
#include "evfs/base/cpu.h"
#include "evfs/base/units.h"
#include "evfs/base/yield_pace.h"
#include "evfs/client/runtime/kernel.h"

namespace evfs::client {

// Waits by yielding the processor, which costs far less than a sleep and a wake-up. It does not pay
// when the wait is long, so each such wait makes the next try rarer.
class YieldBackoff {
 public:
  // It may give up before `ready` or the deadline, and then the caller should sleep.
  template <typename Ready>
  void YieldUntil(Ready ready, int64_t deadline_ns = INT64_MAX) {
    if (skips_ != 0 && --skips_ != 0) return;
    const int64_t start_ns = MonotonicNs();
    int64_t now_ns = start_ns;
    pace_.Hasten();
    while (now_ns < std::min(deadline_ns, start_ns + kLimitNs) && pace_.pays(now_ns) && !ready()) {
      const bool yields = pace_.due(now_ns);
      yields ? static_cast<void>(Kernel(SYS_sched_yield)) : CpuRelax();
      const int64_t before_ns = std::exchange(now_ns, MonotonicNs());
      if (yields) pace_.Note(before_ns, now_ns);
    }
    if (now_ns - start_ns < kLimitNs) {
      debt_ -= std::min<uint32_t>(debt_, 1);
    } else {
      skips_ = debt_ = std::min(2 * debt_ + 2, kMaxSkips);
    }
  }

 private:
  // More than most flushes take, and less than a time slice.
  static constexpr int64_t kLimitNs = kMillisecondNs;
  static constexpr uint32_t kMaxSkips = 1024;

  YieldPace pace_;
  uint32_t debt_ = 0;
  uint32_t skips_ = 0;
};

}  // namespace evfs::client
