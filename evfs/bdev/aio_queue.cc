// Linux's native AIO, for where io_uring is forbidden.
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <deque>

#include "evfs/base/unique_fd.h"
#include "evfs/bdev/kernel_queue.h"

namespace evfs {
namespace {

class AioQueue final : public KernelQueue {
 public:
  AioQueue(int file, aio_context_t context, UniqueFd bell)
      : file_(file), context_(context), bell_(std::move(bell)) {}
  ~AioQueue() override { syscall(SYS_io_destroy, context_); }

  std::string_view name() const override { return "aio"; }
  int wait_fd() const override { return bell_.get(); }

  void Add(Request& request) override { unsent_.push_back(&request); }

  // One at a time, since each may hold the thread, and a write must be checked just before it
  // leaves.
  bool Submit(const std::function<bool(uint64_t)>& write_allowed) override {
    if (unsent_.empty()) return false;
    for (; !unsent_.empty(); unsent_.pop_front()) {
      Request& request = *unsent_.front();
      const bool late =
          request.op == Request::kWrite && write_allowed && !write_allowed(request.offset_bytes);
      const int error = late ? EBADF : Send(request);
      if (error == EAGAIN) break;
      if (error == 0) continue;
      request.done.Set(-error);
      ++refused_;
    }
    return true;
  }

  // The bell rings after each event is posted, so taking as many as it has counted leaves neither
  // behind.
  unsigned Reap() override {
    eventfd_t rung = 0;
    long count = 0;
    timespec at_once = {};
    if (eventfd_read(bell_.get(), &rung) == 0) {
      count = syscall(SYS_io_getevents, context_, 0, rung, events_.data(), &at_once);
    }
    for (long index = 0; index < count; ++index) {
      reinterpret_cast<Request*>(events_[index].data)
          ->done.Set(static_cast<int>(events_[index].res));
    }
    return std::max(count, 0L) + std::exchange(refused_, 0);
  }

 private:
  int Send(Request& request) {
    iocb block = {};
    block.aio_data = reinterpret_cast<uintptr_t>(&request);
    block.aio_lio_opcode = request.op == Request::kRead    ? IOCB_CMD_PREADV
                           : request.op == Request::kWrite ? IOCB_CMD_PWRITEV
                                                           : IOCB_CMD_FDSYNC;
    block.aio_fildes = file_;
    block.aio_buf = reinterpret_cast<uintptr_t>(request.buffers.data());
    block.aio_nbytes = request.buffers.size();
    block.aio_offset = static_cast<int64_t>(request.offset_bytes);
    block.aio_rw_flags = request.flags;
    block.aio_flags = IOCB_FLAG_RESFD;
    block.aio_resfd = bell_.get();
    iocb* const list = &block;
    return syscall(SYS_io_submit, context_, 1, &list) == 1 ? 0 : errno;
  }

  const int file_;
  const aio_context_t context_;
  const UniqueFd bell_;
  std::deque<Request*> unsent_;
  unsigned refused_ = 0;
  std::array<io_event, kDepth> events_{};
};

}  // namespace

Result<std::unique_ptr<KernelQueue>> OpenAioQueue(int file) {
  UniqueFd bell(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  aio_context_t context = 0;
  if (!bell.valid() || syscall(SYS_io_setup, KernelQueue::kDepth, &context) != 0)
    return Status(errno);
  return std::make_unique<AioQueue>(file, context, std::move(bell));
}

}  // namespace evfs
