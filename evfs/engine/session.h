// The engine's own record of an attached process. Owning poller only.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "evfs/base/region.h"
#include "evfs/bdev/device.h"
#include "evfs/shm/consumer.h"
#include "evfs/shm/session.h"

namespace evfs::engine {

// Space that a thread may spend on writes without asking. See allowance.h.
struct Allowance {
  // The costs of all writes taken from the ring so far.
  uint64_t taken_pages = 0;
  uint64_t left_pages = 0;
  bool has_slack = false;
};

class Channel {
 public:
  explicit Channel(shm::Channel* shared) : consumer(shared) {}

  // Keeps the ring from `position` on, for a write whose bytes lie there. Gives the write's number.
  uint64_t Hold(uint64_t position) {
    held_.push_back(position);
    return latest_write();
  }
  uint64_t latest_write() const { return writes_done_ + held_.size(); }

  // Writes may end in any order. The ring is given back in order.
  void Finish(uint64_t write) {
    held_[write - writes_done_ - 1] = kFinished;
    for (; !held_.empty() && held_.front() == kFinished; ++writes_done_) held_.pop_front();
  }

  // Gives back what is no longer needed, if that is at least `min_bytes`. A thread that sleeps is
  // woken only once it has gained `wake_bytes`.
  void GiveBack(uint64_t min_bytes = 1, uint64_t wake_bytes = 1) {
    const uint64_t head = held_.empty() ? consumer.position() : held_.front();
    if (head - given_back_ >= min_bytes) consumer.Release(given_back_ = head);
    if (given_back_ - woken_at_ < wake_bytes) return;
    woken_at_ = given_back_;
    consumer.WakeIfAsleep();
  }

  shm::Consumer consumer;
  // What has come so far of a kAppend.
  std::vector<std::byte> append_parts;
  Allowance allowance;
  // The errno of the latest write.
  int verdict = 0;
  uint32_t calls_in_flight = 0;
  // Its buffer has had its one try at becoming a huge page.
  bool buffer_tried = false;
  // It has had records in this round.
  bool busy = false;

 private:
  static constexpr uint64_t kFinished = UINT64_MAX;

  std::deque<uint64_t> held_;
  uint64_t writes_done_ = 0;
  uint64_t given_back_ = 0;
  uint64_t woken_at_ = 0;
};

struct Session {
  Session(Region memory, uint64_t owner)
      : region(std::move(memory)),
        shared(*static_cast<shm::SessionMemory*>(region.base())),
        lock_owner(owner) {}

  template <typename Visit>
  void ForEachReference(Visit visit) const {
    const uint32_t count = std::min(shared.reference_count.load(), shm::kMaxReferences);
    for (uint32_t index = 0; index < count; ++index) visit(shared.references[index]);
  }

  Region region;
  shm::SessionMemory& shared;
  std::optional<RegisteredMemory> registered;
  const uint64_t lock_owner;
  std::deque<Channel> channels;
  // A ring held garbage, so none is read any more.
  bool broken = false;
  // The process is gone, and its rings get one more round.
  bool detached = false;
  // Events that still refer to it.
  uint32_t users = 0;
  // For the status. Sessions are numbered from 1.
  uint64_t number = 0;
  uint64_t chained_writes = 0;
};

// Oldest first, which is the order in which references must be read.
using Sessions = std::list<Session>;

}  // namespace evfs::engine
