// Bare ways to wait without sleeping, for the cases that measure floors.
#pragma once

#include <liburing.h>
#include <sched.h>

#include "bench/measure.h"
#include "evfs/base/clock.h"
#include "evfs/base/cpu.h"
#include "evfs/base/yield_pace.h"

namespace evfs::bench {

void YieldUntil(const auto& ready) {
  for (YieldPace pace; !ready(); CpuRelax()) {
    const int64_t now_ns = MonotonicNs();
    if (!pace.due(now_ns)) continue;
    sched_yield();
    pace.Note(now_ns, MonotonicNs());
  }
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
  // These two take the page that is registered.
  void ReadSpinning(int fd, void* page, uint64_t offset) {
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), fd, page, kPageBytes, offset, 0);
    Require(io_uring_submit(&ring_) == 1, "io_uring_enter failed");
    while (io_uring_cq_ready(&ring_) == 0) CpuRelax();
    Finish(kPageBytes);
  }
  void WriteSpinning(int fd, void* page, uint64_t offset) {
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), fd, page, kPageBytes, offset, 0);
    Require(io_uring_submit(&ring_) == 1, "io_uring_enter failed");
    YieldUntil([this] { return io_uring_cq_ready(&ring_) != 0; });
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

}  // namespace evfs::bench
