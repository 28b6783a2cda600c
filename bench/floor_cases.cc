// What the machine charges for handing work to another core or to the kernel, with no EvFS at all.
#include <liburing.h>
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

// Only the kernel can add to an io_uring's completions.
double RingEntryNs() {
  io_uring ring = {};
  Require(io_uring_queue_init(1, &ring, 0) == 0, "io_uring_setup failed");
  const double cost = MeanNs([&] {
    io_uring_prep_nop(io_uring_get_sqe(&ring));
    Require(io_uring_submit(&ring) == 1 && io_uring_cq_ready(&ring) == 1, "no completion");
    io_uring_cq_advance(&ring, 1);
  });
  io_uring_queue_exit(&ring);
  return cost;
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
          }),
          RingEntryNs()};
}

}  // namespace

std::vector<Case> FloorCases() {
  return {{.name = "floors",
           .rows = {{"a round trip to a spinning thread", "ns"},
                    {"a 4 KiB direct read by such a thread, over one's own", "x"},
                    {"a direct write and a flush, the same", "x"},
                    {"an io_uring entry that does nothing", "ns"}},
           .in_worker = Floors,
           .machine_only = true}};
}

}  // namespace evfs::bench
