#include <liburing.h>

#include "evfs/base/log.h"
#include "evfs/bdev/kernel_queue.h"

namespace evfs {
namespace {

class UringQueue final : public KernelQueue {
 public:
  UringQueue(int file, const io_uring& ring) : file_(file), ring_(ring) {}
  ~UringQueue() override { io_uring_queue_exit(&ring_); }

  std::string_view name() const override { return "io_uring"; }
  int wait_fd() const override { return ring_.ring_fd; }

  void Add(Request& request) override {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    EVFS_CHECK(entry != nullptr);
    if (request.op == Request::kFlush) {
      io_uring_prep_fsync(entry, file_, IORING_FSYNC_DATASYNC);
    } else {
      io_uring_prep_rw(request.op == Request::kRead ? IORING_OP_READV : IORING_OP_WRITEV, entry,
                       file_, request.buffers.data(), request.buffers.size(), request.offset_bytes);
      entry->rw_flags = request.flags;
    }
    io_uring_sqe_set_data(entry, &request);
  }

  bool Submit(const std::function<bool(uint64_t)>& write_allowed) override {
    const unsigned count = io_uring_sq_ready(&ring_);
    if (count == 0) return false;
    // An entry cannot be taken out of the queue, so it is made to fail.
    for (unsigned at = ring_.sq.sqe_tail - count; write_allowed && at != ring_.sq.sqe_tail; ++at) {
      io_uring_sqe& entry = ring_.sq.sqes[at % kDepth];
      if (entry.opcode == IORING_OP_WRITEV && !write_allowed(entry.off)) entry.fd = -1;
    }
    io_uring_submit(&ring_);
    return true;
  }

  unsigned Reap() override {
    unsigned count = 0;
    for (io_uring_cqe* completion = nullptr; io_uring_peek_cqe(&ring_, &completion) == 0; ++count) {
      static_cast<Request*>(io_uring_cqe_get_data(completion))->done.Set(completion->res);
      io_uring_cqe_seen(&ring_, completion);
    }
    return count;
  }

 private:
  const int file_;
  io_uring ring_;
};

}  // namespace

Result<std::unique_ptr<KernelQueue>> OpenUringQueue(int file) {
  io_uring ring{};
  // The poller looks for itself, so no completion need interrupt it. That takes Linux 5.19.
  constexpr unsigned kPolled = IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG;
  if (io_uring_queue_init(KernelQueue::kDepth, &ring, kPolled) != 0) {
    TRY(Status(-io_uring_queue_init(KernelQueue::kDepth, &ring, 0)));
  }
  return std::make_unique<UringQueue>(file, ring);
}

}  // namespace evfs
