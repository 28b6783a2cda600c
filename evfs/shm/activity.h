// What a process has done, for `evfs top`. It counts for itself, since most of its calls never
// reach the engine. The engine only adds the figures up, and decides nothing by them.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "evfs/base/cpu.h"
#include "evfs/shm/cell.h"

namespace evfs::shm {

enum class Operation : uint8_t { kRead, kWrite, kLookup, kSync, kOther };
inline constexpr size_t kOperations = 5;

// Four buckets for each power of two, up to two minutes.
inline constexpr size_t kLatencyBuckets = 144;
constexpr size_t LatencyBucket(uint64_t ns) {
  const size_t shift = std::bit_width(ns | 4) - 3;
  return std::min(4 * shift + (ns >> shift), kLatencyBuckets - 1);
}
// The longest time that falls in the bucket.
constexpr uint64_t BucketLimitNs(size_t bucket) {
  return bucket < 4 ? bucket : ((bucket % 4 + 5) << (bucket / 4 - 1)) - 1;
}
static_assert(LatencyBucket(BucketLimitNs(50)) == 50 && LatencyBucket(BucketLimitNs(50) + 1) == 51);

struct Activity {
  // Threads beyond this many share tallies, and may then lose a count.
  static constexpr uint32_t kTallies = 64;

  struct Count {
    Cell<uint64_t> done;
    // The operation that follows this many is timed, and stands for `period` of them.
    Cell<uint64_t> timed_after;
    Cell<int64_t> last_timed_ns;
    Cell<uint32_t> period;
  };

  // One thread's own, so that counting takes no locked instruction.
  struct alignas(kCacheLineBytes) Tally {
    Count counts[kOperations];
    // Reads that had to ask the engine.
    Cell<uint64_t> read_misses;
  };

  void AddLatency(Operation operation, uint64_t ns, uint32_t weight) {
    latencies[static_cast<size_t>(operation)][LatencyBucket(ns)].fetch_add(
        weight, std::memory_order_relaxed);
  }

  std::atomic<uint64_t> latencies[kOperations][kLatencyBuckets];
  // The first stays zero. It is for threads that have none yet.
  Tally tallies[kTallies];
};

}  // namespace evfs::shm
