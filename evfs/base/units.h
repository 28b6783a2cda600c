// Sizes that every layer agrees on, and arithmetic on them.
#pragma once

#include <cstdint>

namespace evfs {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// The unit of the cache and of all device I/O.
inline constexpr uint64_t kPageBytes = 4 * kKiB;
// The unit in which blobs own space.
inline constexpr uint64_t kHugePageBytes = 2 * kMiB;
inline constexpr uint64_t kClusterBytes = kMiB;
inline constexpr uint32_t kClusterPages = kClusterBytes / kPageBytes;

inline constexpr int64_t kMicrosecondNs = 1000;
inline constexpr int64_t kMillisecondNs = 1000 * kMicrosecondNs;
inline constexpr int64_t kSecondNs = 1000 * kMillisecondNs;

constexpr uint64_t DivideUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) { return DivideUp(value, unit) * unit; }
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) { return value / unit * unit; }

}  // namespace evfs
