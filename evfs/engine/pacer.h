#pragma once

#include <cstdint>
#include <optional>

#include "evfs/base/spin_limit.h"
#include "evfs/base/yield_pace.h"
#include "evfs/bdev/device.h"
#include "evfs/blob/driver.h"
#include "evfs/engine/follower.h"
#include "evfs/engine/listener.h"
#include "evfs/engine/poller.h"
#include "evfs/engine/spin_credit.h"

namespace evfs::engine {

// Drives a Poller, its messages and its channel of the device in real time: it spins while there is
// work and sleeps when there is none. It belongs to that poller.
class Pacer {
 public:
  // The first poller has the `listener`, and sleeps there. The others sleep on their doorbells.
  // `spin_ns` is as in Settings.
  Pacer(Engine& engine, Listener* listener, Device& device, Driver& driver,
        std::optional<int64_t> spin_ns);

  // One round, and any wait that follows it.
  void Step();

 private:
  // Only the first poller can sleep until the device answers, so only that follows a caller.
  bool Follows() const { return listener_ != nullptr && !spin_ns_ && follower_.has_leader(); }
  // Whether it sleeps where it would yield.
  bool Crowded(int64_t now_ns) const {
    return listener_ != nullptr && !spin_ns_ && !yield_pace_.pays(now_ns);
  }
  bool TakesTurns() const { return follower_.takes_turns() && yield_pace_.pays(counted_ns_); }
  // A spin saves a quarter of a bare transfer, and nothing of a flush, which takes a kernel thread.
  bool SleepsForDevice() const {
    return Follows() && caller_blocked_ && (caller_flushes_ || !TakesTurns());
  }
  Rounds::Work PollRings();
  bool RunTasks();
  bool ShouldSpin(const Rounds::Work& work, int64_t start_ns, int64_t now_ns);
  void LetWritesGather();
  void Yield(int64_t now_ns);
  void AnnounceSleep();
  void NoteSocketCheck(int64_t now_ns);
  void Sleep(int64_t now_ns);

  const PollerId id_ = ThisPoller();
  Mailbox& mailbox_ = *Mailbox::current();
  Poller& poller_;
  const shm::View view_;
  shm::Commons::Doorbell& doorbell_;
  Listener* const listener_;
  // Null but for the first poller.
  Maintenance* const maintenance_;
  Device& device_;
  Driver& driver_;
  const std::optional<int64_t> spin_ns_;
  Follower follower_;
  CallCredit call_credit_;
  StreamCredit stream_credit_;
  // Until the round after the sleep.
  int64_t slept_ns_ = 0;
  // Until when the latest calls are worth a spin for more.
  int64_t calls_until_ns_ = 0;
  // The same for a caller on this processor, to which it yields.
  int64_t turns_until_ns_ = 0;
  YieldPace yield_pace_;
  // When the latest call or message came, and whether the device has been waited for since.
  int64_t called_ns_ = 0;
  bool awaited_device_ = false;
  bool caller_blocked_ = false;
  bool caller_flushes_ = false;
  SpinLimit device_limit_;
  // When a program last had something for it.
  int64_t used_ns_ = 0;
  // When the time that is not yet counted as busy or idle began, and the requests in flight then.
  int64_t counted_ns_;
  size_t in_flight_ = 0;
  // Since then.
  bool ran_tasks_ = false;
  bool got_message_ = false;
  uint32_t doorbell_count_ = 0;
  int64_t next_socket_check_ns_ = 0;
  // Until then it checks at every step.
  int64_t visit_expected_ns_ = 0;
  uint32_t sleeps_ = 0;
  // Programs have been told that the poller sleeps, and one more round will show if it may.
  bool announced_ = false;
};

}  // namespace evfs::engine
