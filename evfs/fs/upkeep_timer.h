#pragma once

#include <cstdint>

#include "evfs/base/units.h"

namespace evfs::fs {

// The promise that changes reach the device within 5 seconds needs a tick this often.
inline constexpr int64_t kUpkeepIntervalNs = 500 * kMillisecondNs;

class UpkeepTimer {
 public:
  // True once in each interval.
  bool TakeDue(int64_t now_ns) {
    if (now_ns < next_ns_) return false;
    next_ns_ = now_ns + kUpkeepIntervalNs;
    return true;
  }
  int64_t next_ns() const { return next_ns_; }

  // For an unmount: after the first, a tick starts only what others wait for, and after the second
  // nothing.
  void Cancel() { next_ns_ = INT64_MAX; }
  void StopTicks() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 private:
  int64_t next_ns_ = 0;
  bool stopped_ = false;
};

}  // namespace evfs::fs
