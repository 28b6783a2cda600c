#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "evfs/base/quicker_way.h"
#include "evfs/client/runtime/memory.h"

namespace evfs::client {

// Direct reads by pread(). Some drives, virtual ones above all, take four times as long to fill
// pages that lie apart in memory, as a program's may. Then it pays for a large one to go into a
// huge page and be copied. That serves one thread at a time. Any thread, signal handlers included.
class SleepingRead {
 public:
  // Whole pages. False if it has not read them all, for whatever reason.
  bool Read(int fd, uint64_t offset_bytes, std::span<std::byte> buffer);

 private:
  bool ReadAndCopy(int fd, uint64_t offset_bytes, std::span<std::byte> buffer);

  // For ever, after a thread has jumped out of a read.
  std::atomic<bool> taken_ = false;
  QuickerWay way_;
  Pages room_;
};

}  // namespace evfs::client
