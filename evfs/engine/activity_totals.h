#pragma once

#include <array>
#include <cstdint>

#include "evfs/engine/session.h"

namespace evfs::engine {

// What some processes have done, added up.
struct ActivityTotals {
  void Add(const Session& session) {
    const shm::Activity& activity = session.shared.activity;
    for (size_t operation = 0; operation < shm::kOperations; ++operation) {
      for (const auto& tally : activity.tallies) counts[operation] += tally.counts[operation].done;
      for (size_t bucket = 0; bucket < shm::kLatencyBuckets; ++bucket) {
        latencies[operation][bucket] +=
            activity.latencies[operation][bucket].load(std::memory_order_relaxed);
      }
    }
    for (const auto& tally : activity.tallies) read_misses += tally.read_misses;
  }

  std::array<uint64_t, shm::kOperations> counts{};
  std::array<std::array<uint64_t, shm::kLatencyBuckets>, shm::kOperations> latencies{};
  uint64_t read_misses = 0;
};

}  // namespace evfs::engine
