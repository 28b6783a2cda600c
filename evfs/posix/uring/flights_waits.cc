// The part of flights.h that waits.
#include <linux/futex.h>

#include "evfs/posix/uring/flights.h"

namespace evfs::posix {
namespace {

// How long a waiter goes without looking at what other threads have done.
constexpr int64_t kLookAgainNs = kMillisecondNs;
// How long a wait for the engine goes without looking at the side ring.
constexpr int64_t kSideCheckNs = 50 * kMicrosecondNs;
constexpr int64_t kHelperIdleNs = kSecondNs;

}  // namespace

// Lets go of the mutex, so that others may submit.
Status Flights::Wait() {
  const auto ready = [this] {
    return side_.has_completions() || queue_.idle() || queue_.AnyFinished();
  };
  if (queue_.idle()) {
    // A short limit would cost each read a change of the processor's timer.
    ++sleepers_;
    const bool spins = device_reads_ == 1 && count_ == 1 && meets_interrupt_;
    const int64_t start_ns = spins ? MonotonicNs() : 0;
    const int64_t spin_ns = read_limit_.ns();
    client::YieldBackoff backoff = backoff_;
    mutex_.unlock();
    if (spins) backoff.YieldUntil([this] { return side_.has_completions(); }, start_ns + spin_ns);
    Status waited = spins && side_.has_completions() ? Status() : side_.Wait(kHelperIdleNs);
    mutex_.lock();
    backoff_ = backoff;
    if (spins) read_limit_.Note(MonotonicNs() - start_ns);
    --sleepers_;
    return waited;
  }
  client::YieldBackoff backoff = backoff_;
  mutex_.unlock();
  backoff.YieldUntil([&] {
    const std::lock_guard lock(mutex_);
    return ready();
  });
  mutex_.lock();
  backoff_ = backoff;
  if (ready()) return {};
  const auto ready_and_unlock = [&] {
    const bool any = ready();
    mutex_.unlock();
    return any;
  };
  const int64_t wait_ns = count_ > queue_.size() ? kSideCheckNs : kLookAgainNs;
  Status slept = queue_.queue_pair()->Doze(ready_and_unlock, MonotonicNs() + wait_ns);
  mutex_.lock();
  return slept;
}

bool Flights::MayGather(uint32_t unseen) const {
  constexpr uint32_t kBacklog = 4;
  return unseen >= kBacklog && reads_until_gathering_ == 0 && helper_state_ == Helper::kAlert &&
         sleepers_ == 0 && count_ == device_reads_ && gathered_count_ < gathered_.size() &&
         !side_.has_entries();
}

bool Flights::Attend() {
  const uint32_t before = posted_;
  Collect();
  if (posted_ != before) MarkAttended();
  return posted_ != before;
}

Status Flights::Await(uint32_t count) {
  const uint32_t before = posted_;
  Status waited;
  if (count != 0) reads_until_gathering_ = 0;
  for (Collect(); posted_ - before < count && in_flight() && waited.code() != EINTR; Collect()) {
    MarkAttended();
    waited = Wait();
  }
  if (posted_ != before) MarkAttended();
  Send();
  return Status(waited.code() == EINTR && posted_ == before ? EINTR : 0);
}

void Flights::Send() {
  if ((helper_state_ == Helper::kListening || sleepers_ != 0) && (!queue_.idle() || closing_)) {
    if (helper_state_ == Helper::kListening) helper_state_ = Helper::kAlert;
    side_.Add({.opcode = IORING_OP_NOP});
  }
  AddGathered();
  side_.Send();
  if (count_ == 0 && !closing_) return;
  if (helper_state_ == Helper::kResting) {
    helper_state_ = Helper::kAlert;
    ++helper_bell_;
    Kernel(SYS_futex, &helper_bell_, FUTEX_WAKE_PRIVATE, 1);
  } else if (helper_state_ == Helper::kGone && !closing_) {
    if (helper_.Start([](void* self) { static_cast<Flights*>(self)->Help(); }, this).ok()) {
      helper_state_ = Helper::kAlert;
      return;
    }
    // No more threads are allowed, and the program may never come back to wait.
    for (Collect(); count_ != 0; Collect()) (void)Wait();
  }
}

void Flights::Rest(int64_t timeout_ns) {
  const uint32_t seen = helper_bell_;
  const timespec timeout = ToTimespec(timeout_ns);
  mutex_.unlock();
  // A busy submitter holds the mutex nearly always, and would have to wake whoever waits for it.
  while (Kernel(SYS_futex, &helper_bell_, FUTEX_WAIT_PRIVATE, seen, &timeout) == -ETIMEDOUT &&
         attended_.exchange(false, std::memory_order_relaxed)) {
  }
  mutex_.lock();
}

void Flights::Help() {
  const std::lock_guard lock(mutex_);
  while (!closing_) {
    helper_state_ = Helper::kAlert;
    if (sleepers_ != 0 || attended_.exchange(false, std::memory_order_relaxed)) {
      Rest(kLookAgainNs);
      continue;
    }
    if (gathered_count_ != 0) reads_until_gathering_ = kReadsUntilGathering;
    Collect();
    if (!queue_.idle()) {
      (void)Wait();
    } else if (count_ != 0) {
      helper_state_ = Helper::kListening;
      mutex_.unlock();
      (void)side_.Wait(kHelperIdleNs);
      mutex_.lock();
    } else {
      helper_state_ = Helper::kResting;
      Rest(kHelperIdleNs);
      if (helper_state_ == Helper::kResting) break;
    }
  }
  helper_state_ = Helper::kGone;
}

void Flights::Close() {
  closing_ = true;
  Send();
  mutex_.unlock();
  helper_.Join();
  mutex_.lock();
  io_uring_sqe cancel = {.opcode = IORING_OP_ASYNC_CANCEL};
  cancel.cancel_flags = IORING_ASYNC_CANCEL_ANY;
  for (Collect(); count_ != 0; Collect()) {
    side_.Add(cancel);
    side_.Send();
    (void)Wait();
  }
  side_.Close();
}

}  // namespace evfs::posix
