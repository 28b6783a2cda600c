// What the machine charges for handing work to another core, with no EvFS at all.
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/cpu.h"
#include "evfs/base/page_buffer.h"

namespace evfs::bench {
namespace {

using Work = std::function<void()>;

// Long enough to meet a host's limit on processor time.
double MeanNs(const Work& work) {
  constexpr int kBatch = 100;
  const Stopwatch watch;
  uint64_t count = 0;
  for (; watch.ms() < 300; count += kBatch) {
    for (int step = 0; step < kBatch; ++step) work();
  }
  return watch.ns_per(count);
}

// As a poller does it: another thread spins for each request. `pause` is the asker's.
double HandedOverNs(const Work& work, void (*pause)()) {
  alignas(2 * kCacheLineBytes) std::atomic<uint64_t> asked = 0;
  alignas(2 * kCacheLineBytes) std::atomic<uint64_t> done = 0;
  const std::jthread server([&](const std::stop_token& stop) {
    for (uint64_t served = 0; !stop.stop_requested(); CpuRelax()) {
      if (asked == served) continue;
      work();
      done.store(++served, std::memory_order_release);
    }
  });
  uint64_t count = 0;
  return MeanNs([&] {
    asked.store(++count, std::memory_order_release);
    while (done != count) pause();
  });
}

double Slowdown(const Work& work) {
  return HandedOverNs(work, [] { sched_yield(); }) / MeanNs(work);
}

Figures Floors(const std::string& folder) {
  constexpr uint32_t kPages = 4096;
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL | O_DIRECT);
  const PageBuffer pages(kPages * kPageBytes);
  Require(write(file.get(), pages.data(), pages.size()) == kPages * kPageBytes &&
              fsync(file.get()) == 0,
          "write failed");
  Random random;
  const auto transfer = [&](auto call) {
    Require(
        call(file.get(), pages.data(), kPageBytes, random.Below(kPages) * kPageBytes) == kPageBytes,
        "direct I/O failed");
  };
  return {HandedOverNs([] {}, CpuRelax), Slowdown([&] { transfer(pread); }), Slowdown([&] {
            transfer(pwrite);
            Require(fdatasync(file.get()) == 0, "fdatasync failed");
          })};
}

}  // namespace

std::vector<Case> FloorCases() {
  return {{.name = "floors",
           .rows = {{"a round trip to a spinning thread", "ns"},
                    {"a 4 KiB direct read by such a thread, over one's own", "x"},
                    {"a direct write and a flush, the same", "x"}},
           .in_worker = Floors,
           .machine_only = true}};
}

}  // namespace evfs::bench
