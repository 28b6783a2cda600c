#include "evfs/bdev/uring_device.h"

#include <fcntl.h>
#include <liburing.h>

#include <atomic>
#include <vector>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/spin_limit.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {
namespace {

// Requests in the kernel's hands at once. Further tasks wait their turn.
constexpr unsigned kQueueDepth = 256;

// An image is allocated in full, but a sparse copy is not, and some file systems copy on write.
Status Explain(int code) {
  if (code != ENOSPC && code != EDQUOT) return Status(code);
  return Fail(code, "the disk that holds the image is full; free some space on it");
}

// One poller's io_uring.
struct Channel {
  static Result<std::unique_ptr<Channel>> Open() {
    io_uring ring{};
    if (const int result = io_uring_queue_init(kQueueDepth, &ring, 0); result < 0) {
      return Fail(-result,
                  "cannot set up io_uring: {}; allow it in the kernel.io_uring_disabled sysctl and "
                  "in the container's seccomp profile",
                  Status(-result).message());
    }
    return std::make_unique<Channel>(ring);
  }

  explicit Channel(const io_uring& made) : ring(made) {}
  ~Channel() { io_uring_queue_exit(&ring); }

  io_uring_sqe* NextEntry() {
    io_uring_sqe* entry = io_uring_get_sqe(&ring);
    EVFS_CHECK(entry != nullptr);
    ++in_ring;
    return entry;
  }

  io_uring ring;
  unsigned in_ring = 0;
  WaitQueue room;
};

class UringDevice final : public Device {
 public:
  UringDevice(UniqueFd file, uint64_t size_bytes, std::unique_ptr<Channel> first)
      : file_(std::move(file)), size_bytes_(size_bytes) {
    *channels_ = std::move(first);
  }

  Task<Status> OpenChannel() override {
    CO_TRY_ASSIGN(*channels_, Channel::Open());
    co_return Status();
  }
  void CloseChannel() override { channels_->reset(); }

  uint64_t size_bytes() const override { return size_bytes_; }
  Task<Status> Remeasure() override {
    const off_t end = lseek(file_.get(), 0, SEEK_END);
    if (end < 0) co_return Status(errno);
    size_bytes_ = std::max(size_bytes(), RoundDown(end, kPageBytes));
    co_return Status();
  }
  KernelFile kernel_file() const override { return {file_.get(), false}; }
  int wait_fd() const override { return (*channels_)->ring.ring_fd; }
  size_t in_flight() const override { return *channels_ ? (*channels_)->in_ring : 0; }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Transfer(IoDirection::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Transfer(IoDirection::kWrite, offset_bytes, buffers);
  }

  bool writes_durably() const override { return true; }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    ++traffic_->flushes;
    const int64_t start_ns = MonotonicNs();
    Status status;
    if (may_wait_ && in_flight() == 0 && durable_limit_.ns() != 0) {
      status = WriteAndWait(offset_bytes, buffers);
    } else {
      status = co_await Transfer(IoDirection::kWrite, offset_bytes, buffers, RWF_DSYNC);
    }
    durable_limit_.Note(MonotonicNs() - start_ns);
    co_return status;
  }
  void SetMayWait(bool may_wait) override { may_wait_ = may_wait; }

  Task<Status> Flush() override {
    Channel& channel = **channels_;
    ++traffic_->flushes;
    int result = -EINTR;
    while (result == -EINTR) {
      while (channel.in_ring == kQueueDepth) co_await channel.room.Wait();
      Completion<int> done;
      io_uring_sqe* entry = channel.NextEntry();
      io_uring_prep_fsync(entry, file_.get(), IORING_FSYNC_DATASYNC);
      io_uring_sqe_set_data(entry, &done);
      result = co_await done;
    }
    co_return Explain(-result);
  }

  bool Poll() override {
    if (in_flight() == 0) return false;
    Channel& channel = **channels_;
    // What the kernel has no memory to take stays queued, and keeps the poller awake.
    bool worked = io_uring_sq_ready(&channel.ring) > 0;
    if (worked && write_allowed_) WithdrawLateWrites(channel);
    if (worked) io_uring_submit(&channel.ring);

    io_uring_cqe* completion = nullptr;
    while (io_uring_peek_cqe(&channel.ring, &completion) == 0) {
      static_cast<Completion<int>*>(io_uring_cqe_get_data(completion))->Set(completion->res);
      io_uring_cqe_seen(&channel.ring, completion);
      --channel.in_ring;
      channel.room.WakeOne();
      worked = true;
    }
    return worked;
  }

 private:
  // An entry cannot be taken out of the queue, so it is made to fail.
  void WithdrawLateWrites(Channel& channel) {
    io_uring_sq& queue = channel.ring.sq;
    for (unsigned at = queue.sqe_tail - io_uring_sq_ready(&channel.ring); at != queue.sqe_tail;
         ++at) {
      io_uring_sqe& entry = queue.sqes[at % kQueueDepth];
      if (entry.opcode == IORING_OP_WRITEV && !write_allowed_(entry.off)) entry.fd = -1;
    }
  }

  Status WriteAndWait(uint64_t offset_bytes, std::span<const iovec> buffers) {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes_)) return Status(EINVAL);
    CountTransfer(IoDirection::kWrite, buffers, *traffic_);
    if (write_allowed_ && !write_allowed_(offset_bytes)) return Status(ECANCELED);
    const ssize_t written = pwritev2(file_.get(), buffers.data(), static_cast<int>(buffers.size()),
                                     static_cast<off_t>(offset_bytes), RWF_DSYNC);
    if (written < 0) return Explain(errno);
    // Only a full disk cuts such a write short.
    return static_cast<uint64_t>(written) == TotalBytes(buffers) ? Status() : Explain(ENOSPC);
  }

  Task<Status> Transfer(IoDirection direction, uint64_t offset_bytes,
                        std::span<const iovec> buffers, int rw_flags = 0) {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes_)) co_return Status(EINVAL);
    Channel& channel = **channels_;
    CountTransfer(direction, buffers, *traffic_);
    const uint64_t total_bytes = TotalBytes(buffers);
    std::span<const iovec> rest = buffers;
    std::vector<iovec> shortened;
    for (uint64_t done_bytes = 0; done_bytes < total_bytes;) {
      while (channel.in_ring == kQueueDepth) co_await channel.room.Wait();
      Completion<int> done;
      io_uring_sqe* entry = channel.NextEntry();
      io_uring_prep_rw(direction == IoDirection::kRead ? IORING_OP_READV : IORING_OP_WRITEV, entry,
                       file_.get(), rest.data(), rest.size(), offset_bytes + done_bytes);
      entry->rw_flags = rw_flags;
      io_uring_sqe_set_data(entry, &done);
      const int result = co_await done;
      if (result == -EINTR || result == -EAGAIN) continue;
      if (result == -EBADF && write_allowed_) co_return Status(ECANCELED);
      if (result < 0) co_return Explain(-result);
      if (result == 0) co_return Fail(EIO, "the device has shrunk while in use");
      done_bytes += result;
      if (done_bytes < total_bytes) {
        shortened.clear();
        AppendSlice(buffers, done_bytes, total_bytes - done_bytes, shortened);
        rest = shortened;
      }
    }
    co_return Status();
  }

  UniqueFd file_;
  std::atomic<uint64_t> size_bytes_;
  PerPoller<std::unique_ptr<Channel>> channels_;
  // The first poller's.
  bool may_wait_ = false;
  SpinLimit durable_limit_;
};

}  // namespace

Result<std::unique_ptr<Device>> MakeUringDevice(UniqueFd file, uint64_t size_bytes) {
  // EINVAL comes from a file system without direct I/O, which is then used through its cache.
  if (fcntl(file.get(), F_SETFL, O_DIRECT) != 0 && errno != EINVAL) return Status(errno);
  TRY_ASSIGN(std::unique_ptr<Channel> first, Channel::Open());
  return std::make_unique<UringDevice>(std::move(file), size_bytes, std::move(first));
}

}  // namespace evfs
