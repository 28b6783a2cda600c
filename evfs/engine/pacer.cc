#include "evfs/engine/pacer.h"

#include <sched.h>

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/cpu.h"
#include "evfs/fs/upkeep.h"

namespace evfs::engine {
namespace {

// Longer than a wake-up takes on a busy host. With less, a program and the poller can each fall
// asleep while the other wakes, call after call.
constexpr int64_t kSpinNs = 1200 * kMicrosecondNs;
constexpr int64_t kYieldAfterNs = 3 * kMicrosecondNs;
// Nobody waits for a write, so the poller spins only for a stream that would wake it all the time:
// one of at least 400 MB/s. For less, the core is of more use to the program's other threads.
constexpr int64_t kStreamBytesPerMicrosecond = 400;
constexpr int64_t kStreamSpinNs = 40 * kMicrosecondNs;
constexpr int64_t kSocketCheckNs = 100 * kMicrosecondNs;
// Each look at a ring takes cache lines away from its writer, so small writes are taken in batches.
constexpr int64_t kGatherNs = 10 * kMicrosecondNs;
constexpr uint64_t kGatheredBytes = 32 * kKiB;

}  // namespace

bool Pacer::PollDevice() {
  const bool ran = RunScheduled();
  const bool polled = device_.Poll();
  return RunScheduled() || ran || polled;
}

// The doorbell is read here alone, or every call would have to fetch it back from the poller. If it
// has rung since, the call may be one that is already served, or one that the round has missed.
void Pacer::LetWritesGather() {
  const shm::Commons& commons = poller_.volume().commons;
  const uint32_t doorbell = std::exchange(doorbell_, shm::ReadDoorbell(commons));
  const int64_t end_ns = MonotonicNs() + kGatherNs;
  while (shm::ReadDoorbell(commons) == doorbell && !PollDevice() && MonotonicNs() < end_ns)
    CpuRelax();
}

void Pacer::Sleep(int64_t now_ns) {
  fs::Volume& volume = poller_.volume();
  ++volume.counters.sleeps;
  const int64_t sleep_ns =
      std::clamp<int64_t>(volume.upkeep.next_round_ns() - now_ns, 0, fs::kUpkeepIntervalNs);
  listener_.Poll(DivideUp(sleep_ns, kMillisecondNs));
}

// A thread on this processor cannot go on until the poller sleeps, so only the others count.
bool Pacer::ShouldSpin(const Rounds::Work& work, int64_t now_ns) {
  if (poller_.TakeAnsweredAfar()) calls_until_ns_ = now_ns + kSpinNs;
  if (work.calls != 0) device_until_ns_ = now_ns + kSpinNs;
  if (work.from_afar) {
    const int64_t bytes = work.written_bytes + work.writes * kCacheLineBytes;
    writes_until_ns_ = std::max(writes_until_ns_, now_ns - kStreamSpinNs / 2) +
                       bytes * kMicrosecondNs / kStreamBytesPerMicrosecond;
    writes_until_ns_ = std::min(writes_until_ns_, now_ns + kStreamSpinNs);
  }
  return now_ns < std::max(calls_until_ns_, writes_until_ns_) ||
         (now_ns < device_until_ns_ && device_.in_flight() != 0);
}

void Pacer::Step() {
  fs::Volume& volume = poller_.volume();
  shm::Cell<int32_t>& cpu = volume.view.header().cpu;
  if (const int32_t here = sched_getcpu(); here != cpu) cpu = here;
  const Rounds::Work work = poller_.Poll();
  const bool device_busy = PollDevice();
  const int64_t now_ns = MonotonicNs();
  volume.upkeep.Tick(now_ns);

  if (work.calls + work.writes != 0 || device_busy) worked_ns_ = now_ns;
  // The kernel does flushes and ends writes in threads of its own, which may be on this processor.
  if (now_ns - worked_ns_ > kYieldAfterNs && device_.in_flight() != 0) sched_yield();

  const bool busy = ShouldSpin(work, now_ns) || work.calls_left || device_busy ||
                    poller_.owes_round() || PollDevice() || !driver_.idle();
  if (std::exchange(announced_, false)) {
    if (!busy) Sleep(now_ns);
    shm::AnnounceAwake(volume.view);
  } else if (!busy) {
    if (++sleeps_ == 0) ++sleeps_;
    shm::AnnounceSleep(volume.view, sleeps_);
    announced_ = true;
  } else if (now_ns >= next_socket_check_ns_) {
    next_socket_check_ns_ = now_ns + kSocketCheckNs;
    listener_.Poll(0);
  } else if (work.writes != 0 && work.calls == 0 && !work.calls_left &&
             work.written_bytes < kGatheredBytes) {
    LetWritesGather();
  }
}

}  // namespace evfs::engine
