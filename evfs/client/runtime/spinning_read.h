#pragma once

#include <linux/io_uring.h>

#include <atomic>
#include <span>

#include "evfs/base/spin_limit.h"
#include "evfs/client/runtime/memory.h"
#include "evfs/client/runtime/own_descriptors.h"
#include "evfs/client/runtime/yield_backoff.h"

namespace evfs::client {

// Small reads through an io_uring, for which the thread stays awake. That saves the wake-up of an
// idle processor, which takes a good part of such a read. It serves one thread at a time, since
// more readers than that keep their processors busy anyway. Any thread, signal handlers included.
class SpinningRead {
 public:
  static constexpr size_t kMaxBytes = 32 * kKiB;

  // Under Exclusive.
  Status Open();
  // In the child of a fork, or once no thread will start another read.
  void Close();
  // Whole pages. False if it has not read them all, for whatever reason.
  bool Read(int fd, uint64_t offset_bytes, std::span<std::byte> buffer);

 private:
  template <typename T = std::atomic<uint32_t>>
  T& At(uint32_t offset) const {
    return *reinterpret_cast<T*>(rings_.get() + offset);
  }

  // Never again, after a thread has jumped out of a read.
  std::atomic<bool> free_ = false;
  OwnFd fd_;
  io_uring_params layout_ = {};
  Pages rings_;
  Pages entry_;
  // The device fills this, and not memory that the program may have reused after such a jump.
  Pages bounce_;
  SpinLimit limit_;
  YieldBackoff backoff_;
};

}  // namespace evfs::client
