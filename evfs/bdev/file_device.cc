#include "evfs/bdev/file_device.h"

#include <fcntl.h>

#include <atomic>
#include <vector>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/spin_limit.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/bdev/kernel_queue.h"

namespace evfs {
namespace {

using Request = KernelQueue::Request;

bool Flushes(const Request& request) { return request.op == Request::kFlush || request.flags != 0; }

struct Channel {
  static Result<std::unique_ptr<Channel>> Open(int file) {
    Result<std::unique_ptr<KernelQueue>> queue = OpenUringQueue(file);
    const Status uring = queue.status();
    if (!uring.ok()) queue = OpenAioQueue(file);
    if (queue.ok()) return std::make_unique<Channel>(std::move(*queue));
    return Fail(queue.code(),
                "cannot set up io_uring ({}) or AIO ({}); allow one of them in the container's "
                "seccomp profile, and check the kernel.io_uring_disabled and fs.aio-max-nr sysctls",
                uring.message(), queue.status().message());
  }

  explicit Channel(std::unique_ptr<KernelQueue> opened) : queue(std::move(opened)) {}

  bool full() const { return in_queue == KernelQueue::kDepth; }
  // Gives the time, if the request is small and alone, and so tells how quick the device is. Or 0.
  int64_t Add(Request& request) {
    constexpr uint64_t kSmallBytes = 256 * kKiB;
    uint64_t bytes = TotalBytes(request.buffers);
    if (request.op == Request::kWrite) unflushed_bytes += bytes;
    if (Flushes(request)) bytes = std::exchange(unflushed_bytes, 0);
    unsent.push_back(&request);
    small_and_alone = ++in_queue == 1 && bytes <= kSmallBytes;
    return small_and_alone ? MonotonicNs() : 0;
  }
  void NoteDone(const Request& request, int64_t start_ns) {
    if (start_ns == 0) return;
    const int64_t taken_ns = MonotonicNs() - start_ns;
    SpinLimit& limit = LimitFor(request);
    if (std::exchange(waited, false) || taken_ns < limit.usual_ns()) limit.Note(taken_ns);
  }
  SpinLimit& LimitFor(const Request& request) {
    return Flushes(request) ? flush_limit : transfer_limit;
  }
  // A request in the queue may wait a time slice for a kernel thread, so on a busy machine a quick
  // device can seem slow for ever. Now and then it gets another chance.
  bool ShouldWait() {
    constexpr uint32_t kPerChance = 16;
    if (!may_wait || !small_and_alone || unsent.empty()) return false;
    return LimitFor(*unsent[0]).ns() != 0 || ++seemed_slow % kPerChance == 0;
  }

  const std::unique_ptr<KernelQueue> queue;
  // With those that are unsent.
  unsigned in_queue = 0;
  std::vector<Request*> unsent;
  // Of the latest request. A flush is as large as what it makes durable.
  bool small_and_alone = false;
  uint64_t unflushed_bytes = 0;
  bool may_wait = false;
  // For the latest request.
  bool waited = false;
  uint32_t seemed_slow = 0;
  SpinLimit transfer_limit;
  SpinLimit flush_limit;
  WaitQueue room;
};

class FileDevice final : public Device {
 public:
  FileDevice(UniqueFd file, uint64_t size_bytes, std::unique_ptr<Channel> first)
      : file_(std::move(file)), size_bytes_(size_bytes) {
    *channels_ = std::move(first);
  }

  Task<Status> OpenChannel() override {
    CO_TRY_ASSIGN(*channels_, Channel::Open(file_.get()));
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
  std::string_view interface() const override { return (*channels_)->queue->name(); }
  KernelFile kernel_file() const override { return {file_.get(), false}; }
  int wait_fd() const override { return (*channels_)->queue->wait_fd(); }
  size_t in_flight() const override { return *channels_ ? (*channels_)->in_queue : 0; }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Transfer(IoDirection::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Transfer(IoDirection::kWrite, offset_bytes, buffers);
  }

  bool writes_durably() const override { return true; }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    ++traffic_->flushes;
    return Transfer(IoDirection::kWrite, offset_bytes, buffers, RWF_DSYNC);
  }
  void SetMayWait(bool may_wait) override { (*channels_)->may_wait = may_wait; }

  Task<Status> Flush() override {
    Channel& channel = **channels_;
    ++traffic_->flushes;
    int result = -EINTR;
    while (result == -EINTR) {
      while (channel.full()) co_await channel.room.Wait();
      Request request{Request::kFlush};
      const int64_t start_ns = channel.Add(request);
      result = co_await request.done;
      channel.NoteDone(request, start_ns);
    }
    co_return Explain(-result);
  }

  bool Poll() override {
    if (in_flight() == 0) return false;
    Channel& channel = **channels_;
    if (channel.ShouldWait()) {
      Request& request = *channel.unsent[0];
      channel.unsent.clear();
      channel.in_queue = 0;
      channel.waited = true;
      request.done.Set(DoAndWait(request));
      return true;
    }
    for (Request* request : channel.unsent) channel.queue->Add(*request);
    channel.unsent.clear();
    const bool sent = channel.queue->Submit(write_allowed_);
    const unsigned done = channel.queue->Reap();
    channel.in_queue -= done;
    for (unsigned index = 0; index < done; ++index) channel.room.WakeOne();
    return sent || done != 0;
  }

 private:
  // An image is allocated in full, but a sparse one is not, and some file systems copy on write.
  Status Explain(int code) {
    traffic_->errors += code != 0;
    if (code != ENOSPC && code != EDQUOT) return Status(code);
    return Fail(code, "the disk that holds the image is full; free some space on it");
  }

  // Gives what the queue would.
  int DoAndWait(const Request& request) {
    if (request.op == Request::kFlush) return fdatasync(file_.get()) == 0 ? 0 : -errno;
    if (request.op == Request::kWrite && write_allowed_ && !write_allowed_(request.offset_bytes)) {
      return -EBADF;
    }
    const ssize_t done = (request.op == Request::kRead ? preadv2 : pwritev2)(
        file_.get(), request.buffers.data(), static_cast<int>(request.buffers.size()),
        static_cast<off_t>(request.offset_bytes), request.flags);
    return done < 0 ? -errno : static_cast<int>(done);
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
      while (channel.full()) co_await channel.room.Wait();
      Request request{direction == IoDirection::kRead ? Request::kRead : Request::kWrite,
                      offset_bytes + done_bytes, rest, rw_flags};
      const int64_t start_ns = channel.Add(request);
      const int result = co_await request.done;
      channel.NoteDone(request, start_ns);
      if (result == -EINTR || result == -EAGAIN) continue;
      if (result == -EBADF && write_allowed_) co_return Status(ECANCELED);
      if (result < 0) co_return Explain(-result);
      if (result == 0) co_return Fail(Explain(EIO).code(), "the device has shrunk while in use");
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
};

}  // namespace

Result<std::unique_ptr<Device>> MakeFileDevice(UniqueFd file, uint64_t size_bytes) {
  // EINVAL comes from a file system without direct I/O, which is then used through its cache.
  if (fcntl(file.get(), F_SETFL, O_DIRECT) != 0 && errno != EINVAL) return Status(errno);
  TRY_ASSIGN(std::unique_ptr<Channel> first, Channel::Open(file.get()));
  return std::make_unique<FileDevice>(std::move(file), size_bytes, std::move(first));
}

}  // namespace evfs
