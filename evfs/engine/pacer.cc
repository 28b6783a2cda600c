#include "evfs/engine/pacer.h"

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/cpu.h"
#include "evfs/fs/upkeep.h"

namespace evfs::engine {
namespace {

// A few times what it costs to be woken.
constexpr int64_t kSpinNs = 300 * kMicrosecondNs;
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

void Pacer::LetWritesGather(uint32_t doorbell) {
  const shm::Commons& commons = poller_.volume().commons;
  const int64_t end_ns = MonotonicNs() + kGatherNs;
  while (shm::ReadDoorbell(commons) == doorbell && !PollDevice() && MonotonicNs() < end_ns)
    CpuRelax();
}

void Pacer::Sleep(int64_t now_ns) {
  fs::Volume& volume = poller_.volume();
  ++volume.counters.sleeps;
  const int64_t sleep_ns =
      std::clamp<int64_t>(volume.next_upkeep_ns - now_ns, 0, fs::kUpkeepIntervalNs);
  listener_.Poll(DivideUp(sleep_ns, kMillisecondNs));
}

void Pacer::Step() {
  fs::Volume& volume = poller_.volume();
  const uint32_t doorbell = shm::ReadDoorbell(volume.commons);
  const Rounds::Work work = poller_.Poll();
  const bool device_busy = PollDevice();
  const int64_t now_ns = MonotonicNs();
  fs::Tick(volume, now_ns);

  if (work.writes + work.calls != 0) spin_until_ns_ = now_ns + kSpinNs;
  const bool busy = now_ns < spin_until_ns_ || device_busy || poller_.wants_poll() ||
                    PollDevice() || !driver_.idle();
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
    LetWritesGather(doorbell);
  }
}

}  // namespace evfs::engine
