// For how long a poller that has nothing to do spins for more. A spin takes a core from the
// program, so it is earned by the work that has come before.
#pragma once

#include <algorithm>
#include <cstdint>

#include "evfs/base/units.h"

namespace evfs::engine {

// Longer than a wake-up takes on a busy host. With less, a program and the poller can each fall
// asleep while the other wakes, call after call.
inline constexpr int64_t kLongestSpinNs = 1200 * kMicrosecondNs;

// Most rows of calls are short, like those that make a database's next file. So each call of a row
// earns a part of the longest spin.
class CallCredit {
 public:
  void NoteCall(int64_t now_ns) {
    if (now_ns - active_ns_ > kLongestSpinNs) earned_ns_ = kPerCallNs;
    active_ns_ = now_ns;
  }
  void NoteAnswers(uint32_t count, int64_t now_ns) {
    earned_ns_ = std::min(earned_ns_ + count * kPerCallNs, kLongestSpinNs);
    active_ns_ = now_ns;
  }
  int64_t ns() const { return earned_ns_; }

 private:
  static constexpr int64_t kPerCallNs = 25 * kMicrosecondNs;

  int64_t earned_ns_ = kPerCallNs;
  int64_t active_ns_ = 0;
};

// Nobody waits for a write, so only a stream that would wake the poller all the time earns a spin:
// one of at least 400 MB/s.
class StreamCredit {
 public:
  // The bytes have gathered during `slept_ns`, or else since the last round.
  void NoteWrites(int64_t bytes, int64_t slept_ns, int64_t now_ns) {
    const int64_t since_ns = std::max(until_ns_, now_ns - slept_ns - kMostNs / 2);
    until_ns_ =
        std::min(since_ns + bytes * kMicrosecondNs / kBytesPerMicrosecond, now_ns + kMostNs);
  }
  bool Lasts(int64_t now_ns) const { return now_ns < until_ns_; }

 private:
  static constexpr int64_t kBytesPerMicrosecond = 400;
  static constexpr int64_t kMostNs = 40 * kMicrosecondNs;

  int64_t until_ns_ = 0;
};

}  // namespace evfs::engine
