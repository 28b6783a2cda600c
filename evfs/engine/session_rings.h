// What one poller keeps of the attached processes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "evfs/base/inbox.h"
#include "evfs/engine/session.h"
#include "evfs/shm/consumer.h"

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
  explicit Channel(const shm::Consumer& own_end) : consumer(own_end) {}

  // Keeps the ring from `position` on, for a write whose bytes lie there. Gives the write's number.
  uint64_t Hold(uint64_t position) {
    held_.push_back(position);
    return latest_write();
  }
  uint64_t latest_write() const { return writes_done_ + held_.size(); }

  bool holds_writes() const { return !held_.empty(); }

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
    if (!awaits_device) consumer.WakeIfAsleep();
  }

  shm::Consumer consumer;
  // What has come so far of a kAppend.
  std::vector<std::byte> append_parts;
  Allowance allowance;
  // Oldest first, and how many it has ever had. See predictions.h.
  std::deque<shm::NodeId> spares;
  uint64_t spares_end = 0;
  uint64_t files_made = 0;
  // The latest write at the last tick, if its thread was storing the next in a mapping then.
  std::optional<uint64_t> storing_after;
  // The errno of the latest write.
  int verdict = 0;
  uint32_t calls_in_flight = 0;
  // Its thread waits for an answer that will wake it, and not for room.
  bool awaits_device = false;
  // Its buffer has had its one try at becoming a huge page.
  bool buffer_tried = false;
  // It has had records in this round.
  bool busy = false;
  // One of them was a prediction, for which its thread may be waiting.
  bool owes_wake = false;

 private:
  static constexpr uint64_t kFinished = UINT64_MAX;

  std::deque<uint64_t> held_;
  uint64_t writes_done_ = 0;
  uint64_t given_back_ = 0;
  uint64_t woken_at_ = 0;
};

struct SessionRings {
  explicit SessionRings(Session& of) : session(of), shared(of.shared), number(of.number) {}

  // All that the process uses, which a round may not yet have seen.
  std::span<const shm::Channel> shared_channels() const {
    return {shared.channels, std::min(shared.channel_count.load(), shm::kMaxChannels)};
  }

  // For the first poller. It outlasts this.
  Session& session;
  shm::SessionMemory& shared;
  const uint64_t number;
  std::deque<Channel> channels;
  // Its references no longer count.
  bool retired = false;
  // No ring is read any more: one held garbage, or they have had their last round.
  bool closed = false;
  // Events that still refer to it.
  uint32_t users = 0;
  uint64_t chained_writes = 0;
  SessionRings* next = nullptr;
};

// A poller's SessionRings, oldest first. A round must see every session that may have published a
// write, so new ones do not wait for the poller to read its messages.
class PollerSessions {
 public:
  ~PollerSessions() { TakeArrivals(); }

  // On the first poller, before the process can learn of its session.
  void Announce(Session& session) {
    auto* rings = new SessionRings(session);
    arrivals_.Push(rings, rings);
  }

  // This includes those that arrive meanwhile, to which references may have moved.
  template <typename Visit>
  void ForEach(Visit visit) {
    for (size_t index = 0; index < all_.size() || TakeArrivals(); ++index) visit(*all_[index]);
  }
  // Null if it has been erased.
  SessionRings* Find(uint64_t number) {
    TakeArrivals();
    const auto found = Locate(number);
    return found != all_.end() && (*found)->number == number ? found->get() : nullptr;
  }
  void Erase(const SessionRings& rings) { all_.erase(Locate(rings.number)); }

 private:
  using All = std::vector<std::unique_ptr<SessionRings>>;

  All::iterator Locate(uint64_t number) {
    return std::ranges::lower_bound(all_, number, {}, &SessionRings::number);
  }
  bool TakeArrivals() {
    SessionRings* const oldest = arrivals_.TakeAll();
    for (SessionRings* rings = oldest; rings != nullptr; rings = rings->next)
      all_.emplace_back(rings);
    return oldest != nullptr;
  }

  Inbox<SessionRings> arrivals_;
  All all_;
};

}  // namespace evfs::engine
