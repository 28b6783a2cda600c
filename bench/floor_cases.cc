// What the machine charges for handing work to another core or to the kernel, with no EvFS at all.
#include <liburing.h>
#include <linux/aio_abi.h>
#include <sched.h>
#include <sys/syscall.h>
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

constexpr int kDepth = 32;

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

class Ring {
 public:
  Ring() { Require(io_uring_queue_init(kDepth, &ring_, 0) == 0, "io_uring_setup failed"); }
  Ring(const Ring&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  void StartRead(int fd, void* page, uint64_t offset) {
    io_uring_prep_read(io_uring_get_sqe(&ring_), fd, page, kPageBytes, offset);
    Require(io_uring_submit(&ring_) == 1, "io_uring_enter failed");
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

// A read of the device must be checked before the program hears of it, so it takes a second ring.
double TwoRingsOverAio(int fd, std::byte* page, const std::function<uint64_t()>& next_offset) {
  aio_context_t context = 0;
  Require(syscall(SYS_io_setup, kDepth, &context) == 0, "io_setup failed");
  const auto start = [&] {
    iocb read = {};
    read.aio_fildes = fd;
    read.aio_buf = reinterpret_cast<uintptr_t>(page);
    read.aio_nbytes = kPageBytes;
    read.aio_offset = static_cast<int64_t>(next_offset());
    iocb* requests[] = {&read};
    Require(syscall(SYS_io_submit, context, 1, requests) == 1, "io_submit failed");
  };
  for (int count = 1; count < kDepth; ++count) start();
  const double aio_ns = MeanNs([&] {
    start();
    io_event done = {};
    Require(syscall(SYS_io_getevents, context, 1, 1, &done, nullptr) == 1 && done.res == kPageBytes,
            "a request failed");
  });
  syscall(SYS_io_destroy, context);

  Ring device;
  Ring program;
  for (int count = 1; count < kDepth; ++count) device.StartRead(fd, page, next_offset());
  const double rings_ns = MeanNs([&] {
    device.StartRead(fd, page, next_offset());
    device.Finish(kPageBytes);
    program.PassNothing();
  });
  for (int count = 1; count < kDepth; ++count) device.Finish(kPageBytes);
  return rings_ns / aio_ns;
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
  const auto transfer = [&](auto call) {
    Require(call(file.get(), pages.data(), kPageBytes, next_offset()) == kPageBytes,
            "direct I/O failed");
  };
  return {HandedOverNs([] {}, CpuRelax), Slowdown([&] { transfer(pread); }), Slowdown([&] {
            transfer(pwrite);
            Require(fdatasync(file.get()) == 0, "fdatasync failed");
          }),
          MeanNs([&] { ring.PassNothing(); }),
          TwoRingsOverAio(file.get(), pages.data(), next_offset)};
}

}  // namespace

std::vector<Case> FloorCases() {
  return {{.name = "floors",
           .rows = {{"a round trip to a spinning thread", "ns"},
                    {"a 4 KiB direct read by such a thread, over one's own", "x"},
                    {"a direct write and a flush, the same", "x"},
                    {"an io_uring entry that does nothing", "ns"},
                    {"direct reads, 32 at once, through two rings over libaio", "x"}},
           .in_worker = Floors,
           .machine_only = true}};
}

}  // namespace evfs::bench
