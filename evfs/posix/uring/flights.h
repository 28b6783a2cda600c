#pragma once

#include <mutex>

#include "evfs/client/data/call_queue.h"
#include "evfs/posix/calls/device_read.h"
#include "evfs/posix/process/foreign_threads.h"
#include "evfs/posix/uring/request.h"
#include "evfs/posix/uring/side_ring.h"

namespace evfs::posix {

// The requests of one of the program's rings that outlast their submission. Their completions are
// sent to it from a side ring: by a thread that waits in io_uring_enter(), or else by a hidden one,
// which ends after a second with nothing to do. Under the ring's mutex.
//
// A chain that must wait runs in the side ring, so that the kernel orders and cancels it. There a
// request of the library's is a no-op that says when its turn has come, and then a *gate*: a
// timeout that is ended or cancelled once the result is known.
class Flights {
 public:
  // Of one chain.
  static constexpr uint32_t kMaxLinks = SideRing::kEntries / 2;

  // `target` is the program's ring.
  Flights(client::Mutex& mutex, const client::OwnFd& target) : mutex_(mutex), target_(target) {}
  Status Open() { return side_.Open(); }
  // Waits for those in flight, and drops the chains.
  void Close();
  SideRing& side() { return side_; }

  // For an entry whose Request::TryNow() gave nothing. False if there are too many.
  bool Start(const io_uring_sqe& entry, File* file);

  // False if a chain of this many cannot be taken. Then add each in turn.
  bool BeginChain(uint32_t links);
  // A `refusal` other than 0 is its errno.
  void LinkOwn(const io_uring_sqe& entry, File* file, int refusal, bool last);
  // `slot` is the side ring's for its registered file, or 0.
  void LinkKernels(io_uring_sqe entry, uint32_t slot, bool last);
  // False if no link of the kernel's has this `user_data`.
  bool Cancel(uint64_t user_data);

  // Whether the next two may be left out for now. A drive takes several reads at once for little
  // more than one, and a program with so many `unseen` completions is about to come again.
  bool MayGather(uint32_t unseen) const;
  // Sends what has been added, along with the completions that are ready. Gives whether any were.
  bool Attend();
  // Call it after any of those.
  void Send();
  // Returns once it has sent `count` completions, or has nothing in flight.
  Status Await(uint32_t count);

 private:
  static constexpr uint32_t kCapacity = 8192;
  static constexpr uint32_t kReadsUntilGathering = 2048;
  // In the low bits of the side ring's `user_data`.
  enum Part : uint8_t { kKernels, kTurn, kGate, kGateChange, kDeviceRead, kParts = 8 };

  struct alignas(kParts) Flight {
    std::optional<Request> request;
    Caller caller;
    uint64_t user_data = 0;
    uint8_t flags = 0;
    bool gated = false;
    bool failed = false;
    // The completions and replies that are still to come for it. 0 for a free one.
    uint8_t awaited = 0;
    uint32_t slot = 0;
    DeviceRead device_read;
    Flight* next_free = nullptr;
  };

  static uint64_t TagOf(const Flight& flight, Part part) { return AsWord(&flight) | part; }
  std::span<Flight> used() { return {reinterpret_cast<Flight*>(storage_), end_}; }
  Flight& Take(const io_uring_sqe& entry, File* file, bool own);
  void AddToSide(io_uring_sqe entry, Flight& flight, Part part);
  void Drop(Flight& flight);

  void Launch(Flight& flight);
  bool ReadDevice(Flight& flight);
  void AddGathered();
  void FinishDeviceRead(Flight& flight, int result);
  void TakeTurn(Flight& flight);
  void Finish(Flight& flight, long result);
  void ChangeGate(Flight& flight);
  void Post(const Flight& flight, long result, bool failed, uint32_t flags = 0);

  void Handle(const SideRing::Completion& completion);
  void CollectReplies();
  void Collect();
  bool in_flight() const { return device_reads_ != 0 || !queue_.idle(); }
  void MarkAttended() {
    attended_.store(count_ <= device_reads_ + queue_.size(), std::memory_order_relaxed);
  }
  Status Wait();
  void Help();
  void Rest(int64_t timeout_ns);

  client::Mutex& mutex_;
  const client::OwnFd& target_;
  SideRing side_;
  client::CallQueue queue_;
  client::YieldBackoff backoff_;
  uint32_t device_reads_ = 0;
  // Those that the side ring does not have yet.
  std::array<Flight*, 8> gathered_ = {};
  uint32_t gathered_count_ = 0;
  // A program that does not come again waits a millisecond or two for the helper. So gathering is
  // off, at first and after that, until it waits in io_uring_enter() or has made so many reads.
  uint32_t reads_until_gathering_ = kReadsUntilGathering;
  // A thread stays awake for a lone one, unless a sleep would move it to the drive's interrupts.
  SpinLimit read_limit_;
  bool meets_interrupt_ = false;
  uint32_t count_ = 0;
  uint32_t posted_ = 0;
  // Threads that sleep until the side ring has a completion.
  uint32_t sleepers_ = 0;

  HiddenThread helper_;
  enum class Helper : uint8_t { kGone, kAlert, kResting, kListening } helper_state_ = Helper::kGone;
  std::atomic<uint32_t> helper_bell_ = 0;
  // A thread of the program's has collected since the helper last looked, and no chain needs more.
  std::atomic<bool> attended_ = false;
  bool closing_ = false;

  Flight* first_free_ = nullptr;
  uint32_t end_ = 0;
  alignas(Flight) std::byte storage_[kCapacity * sizeof(Flight)];
};

}  // namespace evfs::posix
