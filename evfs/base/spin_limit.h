#pragma once

#include <algorithm>
#include <cstdint>

#include "evfs/base/units.h"

namespace evfs {

// How long to stay awake for the device: somewhat longer than its quicker answers take. One that is
// later may be late because of the spin, as when a virtual disk's host has no other processor.
class SpinLimit {
 public:
  int64_t ns() const { return usual_ns_ <= kMaxUsualNs ? 2 * usual_ns_ : 0; }
  int64_t usual_ns() const { return usual_ns_; }
  // It settles where an eighth of the waits are shorter.
  void Note(int64_t waited_ns) {
    usual_ns_ += (waited_ns < usual_ns_ ? -7 : 1) * (usual_ns_ / 64);
    usual_ns_ = std::clamp(usual_ns_, kMinUsualNs, 2 * kMaxUsualNs);
  }

 private:
  static constexpr int64_t kMinUsualNs = 10 * kMicrosecondNs;
  // Beyond this, a wake-up is too small a part of the wait.
  static constexpr int64_t kMaxUsualNs = 500 * kMicrosecondNs;

  int64_t usual_ns_ = kMaxUsualNs;
};

}  // namespace evfs
