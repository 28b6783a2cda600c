#pragma once

#include <cstdint>
#include <ctime>

#include "evfs/base/units.h"

namespace evfs {

inline int64_t ReadClockNs(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecondNs + now.tv_nsec;
}

inline int64_t MonotonicNs() { return ReadClockNs(CLOCK_MONOTONIC); }

// The clock of file times, as in the kernel.
inline int64_t FileTimeNs() { return ReadClockNs(CLOCK_REALTIME_COARSE); }

inline timespec ToTimespec(int64_t time_ns) {
  const int64_t rest_ns = time_ns % kSecondNs;
  if (rest_ns < 0) return {time_ns / kSecondNs - 1, rest_ns + kSecondNs};
  return {time_ns / kSecondNs, rest_ns};
}

}  // namespace evfs
