#include "evfs/bdev/reactor.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <bitset>
#include <latch>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/poller_id.h"
#include "evfs/base/scheduling.h"

namespace evfs {
namespace {

std::mutex clocks_mutex;
// By the index of the reactor.
std::map<size_t, clockid_t> clocks;

bool Pin(int cpu) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  return SetProcessors(one);
}

}  // namespace

CpuAffinity::CpuAffinity(std::span<const Reactor> reactors) : reactors_(reactors) {
  sched_getaffinity(0, sizeof(allowed_), &allowed_);
}

CpuAffinity::~CpuAffinity() {
  Unpin();
  const std::lock_guard held(clocks_mutex);
  clocks.clear();
}

void CpuAffinity::Unpin() const { SetProcessors(allowed_); }

Status CpuAffinity::Check() const {
  for (const Reactor& reactor : reactors_) {
    if (reactor.cpu < 0) continue;
    if (!Pin(reactor.cpu)) {
      return Fail(EINVAL,
                  "processor {} is offline or not allowed here; choose another in EVFS_CPUS",
                  reactor.cpu);
    }
    Unpin();
  }
  return {};
}

void CpuAffinity::Enter(size_t index) const {
  if (reactors_[index].cpu < 0 || !Pin(reactors_[index].cpu)) Unpin();
  if (index != 0) prctl(PR_SET_NAME, fmt::format("evfs-poller-{}", index).c_str());
  const std::lock_guard held(clocks_mutex);
  pthread_getcpuclockid(pthread_self(), &clocks[index]);
}

std::vector<int64_t> ReactorCpuNs() {
  const std::lock_guard held(clocks_mutex);
  std::vector<int64_t> times;
  for (const auto& [index, clock] : clocks) times.push_back(ReadClockNs(clock));
  return times;
}

Status RunOnThreads(std::span<const Reactor> reactors) {
  const CpuAffinity placement(reactors);
  TRY(placement.Check());
  // Pollers may wait for each other, so either all of them start or none does.
  std::latch decided(1);
  Status started;
  const auto run = [&](size_t index) {
    decided.wait();
    if (!started.ok()) return;
    placement.Enter(index);
    while (reactors[index].poller()) {
    }
  };
  std::vector<std::thread> threads;
  try {
    for (size_t index = 1; index < reactors.size(); ++index) threads.emplace_back(run, index);
  } catch (const std::system_error& error) {
    started = Fail(EAGAIN, "cannot start a poller: {}; lower EVFS_POLLERS", error.what());
  }
  decided.count_down();
  run(0);
  for (std::thread& thread : threads) thread.join();
  return started;
}

void RunInTurns(size_t count, const std::function<bool(size_t index)>& poller) {
  std::bitset<kMaxPollers> finished;
  for (size_t index = 0; finished.count() < count; index = (index + 1) % count) {
    if (!finished[index]) finished[index] = !poller(index);
  }
}

}  // namespace evfs
