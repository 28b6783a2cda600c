// What the machine charges for what EvFS cannot do without, with no EvFS at all.
#include <liburing.h>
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

class Ring {
 public:
  Ring() { Require(io_uring_queue_init(1, &ring_, 0) == 0, "io_uring_setup failed"); }
  Ring(const Ring&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  void Register(void* page) {
    const iovec buffer = {page, kPageBytes};
    Require(io_uring_register_buffers(&ring_, &buffer, 1) == 0, "io_uring_register failed");
  }
  // Into the page that is registered.
  void ReadSpinning(int fd, void* page, uint64_t offset) {
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), fd, page, kPageBytes, offset, 0);
    Require(io_uring_submit(&ring_) == 1, "io_uring_enter failed");
    while (io_uring_cq_ready(&ring_) == 0) CpuRelax();
    Finish(kPageBytes);
  }
  void Finish(int result) {
    io_uring_cqe* done = nullptr;
    Require(io_uring_wait_cqe(&ring_, &done) == 0 && done->res == result, "a request failed");
    io_uring_cqe_seen(&ring_, done);
  }
  // Only the kernel can take an entry, or add a completion.
  void PassNothing() {
    io_uring_prep_nop(io_uring_get_sqe(&ring_));
    Require(io_uring_submit(&ring_) == 1, "io_uring_enter failed");
    Finish(0);
  }

 private:
  io_uring ring_ = {};
};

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
