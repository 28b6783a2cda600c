#pragma once

#include <algorithm>
#include <cstdint>

#include "evfs/base/units.h"

namespace evfs::client {

// Whether to wait by yielding the processor, which costs far less than a sleep and a wake-up. It
// does not pay when the wait is long, or when a busy thread takes the processor for a whole time
// slice, so each such wait makes the next try rarer.
class Patience {
 public:
  // More than most flushes take, and less than a time slice.
  static constexpr int64_t kLimitNs = kMillisecondNs;

  // For each wait.
  bool ShouldTry() { return skips_ == 0 || --skips_ == 0; }
  // How long the try has taken.
  void Note(int64_t waited_ns) {
    if (waited_ns < kLimitNs) {
      debt_ -= std::min<uint32_t>(debt_, 1);
      return;
    }
    debt_ = std::min(2 * debt_ + 2, kMaxSkips);
    skips_ = debt_;
  }

 private:
  static constexpr uint32_t kMaxSkips = 1024;

  uint32_t debt_ = 0;
  uint32_t skips_ = 0;
};

}  // namespace evfs::client
