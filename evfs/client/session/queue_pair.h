// A channel in use: the waiting and the waking that shm::Submitter leaves to its caller.
#pragma once

#include <atomic>
#include <string_view>

#include "evfs/base/cpu.h"
#include "evfs/base/spin_limit.h"
#include "evfs/client/runtime/kernel.h"
#include "evfs/client/runtime/table.h"
#include "evfs/client/runtime/yield_backoff.h"
#include "evfs/client/session/connection.h"
#include "evfs/shm/predictor.h"

namespace evfs::client {

// A call to the engine. shm/descriptor.h says what each kind takes.
struct OutgoingCall {
  shm::NodeId node = {};
  uint64_t offset_bytes = 0;
  uint32_t description = 0;
  uint32_t description_serial = 0;
  shm::Call call = {};
  std::string_view name = {};
  std::string_view other_name = {};
};

// For one thread at a time, by way of a QueuePairLease. Every wait gives EIO if the engine goes
// away.
class alignas(kCacheLineBytes) QueuePair {
 public:
  enum class WaitsFor : uint8_t { kEngine, kDevice, kFlush, kLargeRead };

  QueuePair(Connection& connection, uint32_t channel);

  std::byte* buffer() const { return submitter_.buffer(); }

  // Where the payload of the next write to `node` goes. Null stands for EIO.
  std::byte* ReserveWrite(shm::NodeId node, size_t payload_bytes) {
    std::byte* const payload = Reserve(submitter_.PollerForWrite(node), payload_bytes);
    if (payload_bytes > 2 * kPageBytes && submitter_.BacklogOver(UsualBacklog(payload_bytes)) != 0)
      KeepPace(payload_bytes);
    return payload;
  }
  // False if the write needs a kVerdict call.
  bool PublishWrite(const shm::Descriptor& write) {
    const bool done = submitter_.PublishWrite(write);
    if (submitter_.Filling()) WakeEngine();
    return done;
  }

  // A failed reply becomes the failure.
  Result<shm::Reply> Call(OutgoingCall outgoing);

  // The same for a change that shm::Predictor takes, and it waits only if that is not certain. For
  // a kMake, `subject` has no node yet.
  Result<shm::Reply> Change(const OutgoingCall& outgoing, shm::Predictor::Target subject);

  // What this thread's pending writes and predictions will lead to.
  std::optional<size_t> ReadOwn(NodeId node, uint64_t offset_bytes, std::span<std::byte> buffer) {
    return submitter_.ReadOwn(node, offset_bytes, buffer);
  }
  bool Amend(Attributes& attributes) { return submitter_.Amend(attributes); }
  const shm::Predictor& predictor() const { return predictor_; }

  // The halves of a call, for those who have several in flight. Send() gives the serial.
  Result<uint32_t> Send(const OutgoingCall& outgoing);
  std::optional<shm::Reply> TakeReply(uint16_t slot, uint32_t serial) const {
    return submitter_.TakeReply(slot, serial);
  }
  // For the call that was sent last.
  Result<shm::Reply> AwaitReply(uint16_t slot, uint32_t serial, WaitsFor whom);

  // Makes it fit for use after a signal handler has jumped out of any of these functions.
  void Recover();
  // Wakes the poller that was last sent something. Gives whether a spin for it is useless: it was
  // asleep, or it needs this very core.
  bool WakeEngine();
  // Sleeps, unless `ready`, until the engine does something for this channel or the monotonic clock
  // reaches the deadline. It may return sooner. EINTR after a signal handler without SA_RESTART.
  template <typename Ready>
  Status Doze(Ready ready, int64_t deadline_ns = INT64_MAX) {
    submitter_.PrepareSleep();
    return ready() ? Status() : Sleep(deadline_ns);
  }

 private:
  // What a poller that keeps up may have before it.
  static uint64_t UsualBacklog(size_t payload_bytes) { return shm::kRingBytes / 4 + payload_bytes; }

  std::byte* Reserve(PollerId poller, size_t payload_bytes) {
    std::byte* payload = submitter_.Reserve(poller, payload_bytes);
    return payload != nullptr ? payload : WaitForRoom(payload_bytes);
  }
  template <typename Ready>
  static bool SpinUntil(Ready ready, int64_t spin_ns);
  template <typename Ready>
  Status SleepUntil(Ready ready);
  template <typename Ready>
  Status AwaitDevice(Ready ready, WaitsFor whom);
  template <typename Ready>
  Status Await(Ready ready, WaitsFor whom);
  Status Sleep(int64_t deadline_ns);
  bool SleepsAtOnce(WaitsFor whom);
  void DriftToDrive();
  // Returns once the engine has taken all that was sent, or has gone.
  void Drain();
  void KeepPace(size_t payload_bytes);
  std::byte* WaitForRoom(size_t payload_bytes);

  Connection* connection_;
  YieldBackoff for_engine_;
  YieldBackoff for_device_;
  SpinLimit device_limit_;
  // The latest wait for the device was the sync of a file with a new size.
  bool synced_growth_ = false;
  shm::Submitter submitter_;
  shm::Predictor predictor_;
};

// What a queue pair is taken for, and how many of the session's may serve that. The longer a use
// can last the fewer it gets, so that no number of threads which wait in one way holds up a quicker
// one.
enum class QueuePairUse : uint32_t {
  // Until the program collects its completions, which may be never.
  kQueue = shm::kMaxChannels / 2,
  kDevice = shm::kMaxChannels / 4 * 3,
  // It waits for the device only if the cache or the journal is full.
  kChange = shm::kMaxChannels / 16 * 15,
  // The engine answers from memory.
  kQuick = shm::kMaxChannels,
};
QueuePairUse UseFor(const shm::Call& call);

// A session's queue pairs. A thread takes one for the length of a call, and tries the same one
// first the next time. So a signal handler gets another, and threads that have ended hold none.
class QueuePairPool {
 public:
  struct Slot {
    // The thread that has it, or 0, and how deep its stack was then.
    std::atomic<uintptr_t> holder;
    uintptr_t depth;
    // Where the holder's lease keeps this slot's address, or null.
    Slot* const* lease;
    bool made;
    uint32_t index;
    union {
      QueuePair queue_pair;
    };

    Slot() {}
  };

  // Its memory must be zeroes.
  QueuePairPool() {}

  Slot& Take(Connection& connection, QueuePairUse use) {
    const uint32_t index = ThisThread(favourite);
    const bool usable = index < std::min<size_t>(static_cast<uint32_t>(use), slots_.room()) &&
                        !connection.borrows() && slots_[index].made;
    return usable && TryTake(slots_[index]) ? slots_[index]
                                            : TakeAnother(connection, use, StackDepth());
  }
  // Null in place of a wait.
  Slot* TakeFree(Connection& connection, QueuePairUse use);
  // For a new session, which no thread has used yet.
  void Reset();
  void Free() { slots_.Free(); }

 private:
  static constinit thread_local inline uint32_t favourite = 0;

  static uintptr_t Holder() { return reinterpret_cast<uintptr_t>(&ThisThread(favourite)); }
  [[gnu::always_inline]] static uintptr_t StackDepth() {
    return reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  }
  static bool TryTake(Slot& slot) {
    uintptr_t none = 0;
    // Pairs with the release in ~QueuePairLease(): the last holder's changes to the queue pair are
    // visible.
    if (!slot.holder.compare_exchange_strong(none, Holder(), std::memory_order_acquire)) {
      return false;
    }
    slot.depth = StackDepth();
    return true;
  }
  Slot& TakeAnother(Connection& connection, QueuePairUse use, uintptr_t depth);
  Slot* FindAbandoned(uintptr_t depth);

  Table<Slot, 2, shm::kMaxChannels> slots_;
};

class QueuePairLease {
 public:
  explicit QueuePairLease(QueuePairPool::Slot& slot) : slot_(&slot) {
    // For a signal handler that calls QueuePairPool::FindAbandoned().
    std::atomic_signal_fence(std::memory_order_release);
    slot.lease = &slot_;
  }
  QueuePairLease(const QueuePairLease&) = delete;
  ~QueuePairLease() {
    slot_->lease = nullptr;
    slot_->holder.store(0, std::memory_order_release);
  }

  QueuePair* operator->() const { return &slot_->queue_pair; }
  QueuePair& operator*() const { return slot_->queue_pair; }
  // Says that the lease outlives the call that took it.
  void Keep() const { slot_->depth = UINTPTR_MAX; }

 private:
  QueuePairPool::Slot* const slot_;
};

}  // namespace evfs::client
