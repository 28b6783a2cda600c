#pragma once

#include <linux/io_uring.h>

#include <atomic>

#include "evfs/client/runtime/memory.h"

namespace evfs::posix {

// Newer than the oldest kernel headers that this builds with.
inline constexpr uint32_t kSetupNoMmap = 1U << 14;
inline constexpr uint32_t kSetupRegisteredOnly = 1U << 15;
inline constexpr uint32_t kSetupNoArray = 1U << 16;

// The library's own view of an io_uring's two queues. Positions run freely, as the kernel's do.
class Queues {
 public:
  Status Map(int fd, const io_uring_params& layout);

  // Each store to these releases, and each load acquires, as the kernel's do.
  std::atomic<uint32_t>& entry_head() const { return Word(layout_.sq_off.head); }
  std::atomic<uint32_t>& entry_tail() const { return Word(layout_.sq_off.tail); }
  std::atomic<uint32_t>& flags() const { return Word(layout_.sq_off.flags); }
  std::atomic<uint32_t>& completion_head() const { return Word(layout_.cq_off.head); }
  std::atomic<uint32_t>& completion_tail() const { return Word(layout_.cq_off.tail); }

  uint32_t capacity() const { return layout_.sq_entries; }
  uint32_t pending() const { return std::min(entry_tail() - entry_head(), capacity()); }
  uint32_t ready() const { return completion_tail() - completion_head(); }
  uint32_t setup_flags() const { return layout_.flags; }

  // Null for a bad index, at which the kernel stops.
  io_uring_sqe* Entry(uint32_t position) const {
    uint32_t index = position & (capacity() - 1);
    if ((layout_.flags & kSetupNoArray) == 0) index = Index(index);
    return index < capacity() ? entries_ + (index << wide()) : nullptr;
  }

  // These are for a ring of the library's own.
  std::atomic<uint32_t>& Index(uint32_t slot) const { return (&Word(layout_.sq_off.array))[slot]; }
  const io_uring_cqe& Completion(uint32_t position) const {
    return reinterpret_cast<io_uring_cqe*>(
        rings_ + layout_.cq_off.cqes)[position & (layout_.cq_entries - 1)];
  }

 private:
  int wide() const { return (layout_.flags & IORING_SETUP_SQE128) != 0 ? 1 : 0; }
  std::atomic<uint32_t>& Word(uint32_t offset) const {
    return *reinterpret_cast<std::atomic<uint32_t>*>(rings_ + offset);
  }

  io_uring_params layout_ = {};
  std::byte* rings_ = nullptr;
  io_uring_sqe* entries_ = nullptr;
  client::Pages ring_pages_;
  client::Pages entry_pages_;
};

}  // namespace evfs::posix
