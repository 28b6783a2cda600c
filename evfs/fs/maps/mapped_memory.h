#pragma once

#include <atomic>
#include <cstdint>

#include "evfs/fs/shard_service.h"

namespace evfs::fs {

// The limit on the memory that the mappings of all shards hold beyond the cache. First poller only.
class MappedMemory {
 public:
  MappedMemory(const ShardServices& shards, uint64_t max_bytes)
      : shards_(shards), max_bytes_(max_bytes) {}

  // ENOMEM if this much more does not fit.
  Task<Status> Claim(uint64_t bytes) {
    // Measuring costs a system call for each mapping, so it is done only when the limit seems near.
    if (bound_bytes_ + bytes > max_bytes_) {
      std::atomic<uint64_t> measured_bytes = 0;
      CO_TRY(co_await AskEach(shards_, [&measured_bytes](ShardService& shard) {
        measured_bytes += shard.MeasureMappings();
        return Finished(Status());
      }));
      bound_bytes_ = measured_bytes;
    }
    if (bound_bytes_ + bytes > max_bytes_) co_return Status(ENOMEM);
    bound_bytes_ += bytes;
    co_return Status();
  }

 private:
  const ShardServices& shards_;
  const uint64_t max_bytes_;
  // What mappings held when last measured, and all that has been claimed since.
  uint64_t bound_bytes_ = 0;
};

}  // namespace evfs::fs
