// Reads, direct writes and syncs that are in flight together. One thread at a time.
#pragma once

#include <sys/uio.h>

#include <array>
#include <optional>

#include "evfs/client/session/attachment.h"

namespace evfs::client {

class CallQueue {
 public:
  struct Transfer {
    File* file = nullptr;
    // kRead, kWriteDirect or kSync, with the flags that it takes.
    CallKind kind = CallKind::kRead;
    uint32_t flags = 0;
    // At most shm::kMaxTransferBytes long. A read fills it only in TakeFinished().
    iovec buffer = {};
    uint64_t offset_bytes = 0;
    // Come back with the outcome.
    std::array<uint64_t, 2> tags = {};
  };
  struct Outcome {
    std::array<uint64_t, 2> tags;
    // A byte count or a negated errno.
    long result;
  };

  // EAGAIN if it must wait for others to finish. If other queues hold all the channels that queues
  // may, it waits for the transfer, and gives its outcome.
  Result<std::optional<Outcome>> Start(const Transfer& transfer);
  // One that has finished, if any has.
  std::optional<Outcome> TakeFinished();

  uint32_t size() const { return in_flight_; }
  bool idle() const { return in_flight_ == 0; }
  // Null when idle. Its Doze() may be used without holding the queue.
  QueuePair* queue_pair() const { return idle() ? nullptr : &*lease_->queue_pair; }
  bool AnyFinished() const;

 private:
  static constexpr size_t kBufferPages = shm::kBufferBytes / kPageBytes;

  struct Flight {
    Transfer transfer;
    // 0 for a free slot.
    uint32_t serial = 0;
    uint32_t first_page = 0;
  };
  struct Lease {
    Lease(Attachment& from, QueuePairPool::Slot& slot) : attachment(from), queue_pair(slot) {
      queue_pair.Keep();
    }

    Attachment& attachment;
    QueuePairLease queue_pair;
  };

  std::optional<uint32_t> FindRoom(size_t bytes) const;
  void MarkRoom(const Flight& flight, bool used);

  std::optional<Lease> lease_;
  uint32_t in_flight_ = 0;
  // No slot from here on is in use.
  uint16_t slot_end_ = 0;
  std::array<Flight, shm::kReplySlots> flights_;
  std::array<bool, kBufferPages> page_used_{};
};

}  // namespace evfs::client
