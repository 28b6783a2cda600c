#pragma once

#include <algorithm>
#include <cstdint>

#include "evfs/base/units.h"

namespace evfs {

// When a thread that waits should yield its processor, by how long its yields have taken.
class YieldPace {
 public:
  // A busy thread keeps the processor for a whole time slice, where a sleeper would have got it
  // back at once. After that it is better to sleep, until the loss is a small part of the time.
  bool pays(int64_t now_ns) const { return now_ns >= crowded_until_ns_; }
  // The scheduler runs with interrupts off, and in a virtual machine one that arrives then is
  // several microseconds late. So a thread that nobody has relieved spins for a while. It may not
  // stop yielding: the kernel's own threads, which end some requests, do not always preempt it.
  bool due(int64_t now_ns) const { return now_ns >= due_ns_; }

  void Note(int64_t start_ns, int64_t end_ns) {
    const int64_t taken_ns = end_ns - start_ns;
    if (taken_ns < kUnrelievedNs) Postpone(end_ns);
    if (taken_ns >= kSliceNs) crowded_until_ns_ = end_ns + std::min(32 * taken_ns, kMaxCrowdedNs);
  }
  void Hasten() { due_ns_ = 0; }
  void Postpone(int64_t now_ns) { due_ns_ = now_ns + kGapNs; }

 private:
  static constexpr int64_t kUnrelievedNs = kMicrosecondNs;
  static constexpr int64_t kGapNs = 3 * kMicrosecondNs;
  static constexpr int64_t kSliceNs = kMillisecondNs;
  static constexpr int64_t kMaxCrowdedNs = 100 * kMillisecondNs;

  int64_t due_ns_ = 0;
  int64_t crowded_until_ns_ = 0;
};

}  // namespace evfs
