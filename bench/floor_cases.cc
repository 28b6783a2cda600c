// What the machine charges for what EvFS cannot do without, with no EvFS at all.
#include <unistd.h>

#include <atomic>
#include <thread>

#include "bench/case.h"
#include "bench/measure.h"
#include "bench/spinning.h"
#include "evfs/base/cpu.h"
#include "evfs/base/page_buffer.h"

namespace evfs::bench {
namespace {

using Work = std::function<void()>;

constexpr size_t kTurns = 21;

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

// As a poller does it: another thread spins for each request.
double RoundTripNs() {
  alignas(2 * kCacheLineBytes) std::atomic<uint64_t> asked = 0;
  alignas(2 * kCacheLineBytes) std::atomic<uint64_t> done = 0;
  const std::jthread server([&](const std::stop_token& stop) {
    for (uint64_t served = 0; !stop.stop_requested(); CpuRelax()) {
      if (asked != served) done.store(++served, std::memory_order_release);
    }
  });
  uint64_t count = 0;
  return MeanNs([&] {
    asked.store(++count, std::memory_order_release);
    while (done != count) CpuRelax();
  });
}

Figures Floors(const std::string& folder) {
  constexpr uint32_t kPages = 4096;
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL | O_DIRECT);
  const PageBuffer pages(kPages * kPageBytes);
  Require(write(file.get(), pages.data(), pages.size()) == kPages * kPageBytes &&
              fsync(file.get()) == 0,
          "write failed");
  Random random;
  const auto next_offset = [&] { return random.Below(kPages) * kPageBytes; };
  Ring ring;
  ring.Register(pages.data());
  const auto sleeping = [&](uint64_t /*step*/) {
    Require(pread(file.get(), pages.data(), kPageBytes, next_offset()) == kPageBytes,
            "pread failed");
  };
  const auto spinning = [&](uint64_t /*step*/) {
    ring.ReadSpinning(file.get(), pages.data(), next_offset());
  };
  return {RoundTripNs(),
          RatioOf(
              kTurns, [&] { return Microseconds(500, sleeping).value; },
              [&] { return Microseconds(500, spinning).value; }),
          MeanNs([&] { ring.PassNothing(); })};
}

}  // namespace

std::vector<Case> FloorCases() {
  return {{.name = "floors",
           .rows = {{"a round trip to a spinning thread", "ns"},
                    {"direct 4 KiB read: at best, by spinning", "x"},
                    {"an io_uring entry that does nothing", "ns"}},
           .in_worker = Floors,
           .machine_only = true}};
}

}  // namespace evfs::bench
