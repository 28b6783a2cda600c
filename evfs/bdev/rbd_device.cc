#include "evfs/bdev/rbd_device.h"

#include <atomic>
#include <future>
#include <list>
#include <thread>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/bdev/rbd_image.h"
#include "evfs/bdev/slots.h"

namespace evfs {
namespace {

using Op = RbdImage::Op;

constexpr size_t kMaxRequests = 128;
// What Ceph gives a client that it has blocklisted.
constexpr int kBlocklisted = ESHUTDOWN;

// How Ceph's threads wake a poller.
struct Bell {
  const UniqueFd fd{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  // Counted before they are made, so that none is left in `fd`.
  std::atomic<uint64_t> rings = 0;
};

// All that Ceph's threads touch, since a request that has timed out is left to them.
struct Job {
  void Finish(Result<uint64_t> result) {
    outcome = std::move(result);
    done = true;
    ++bell->rings;
    eventfd_write(bell->fd.get(), 1);
  }

  std::shared_ptr<Bell> bell;
  std::vector<char> bytes;
  Result<uint64_t> outcome = uint64_t{0};
  std::atomic<bool> done = false;
};

struct Waiter {
  const Job& job;
  int64_t deadline_ns;
  Completion<bool> in_time = {};
};

struct Channel {
  const std::shared_ptr<Bell> bell = std::make_shared<Bell>();
  std::list<Waiter*> waiters;
  Slots requests{kMaxRequests};
};

class RbdDevice final : public Device {
 public:
  RbdDevice(std::unique_ptr<RbdImage> image, uint64_t size_bytes)
      : image_(std::move(image)), size_bytes_(RoundDown(size_bytes, kPageBytes)) {
    *channels_ = std::make_unique<Channel>();
  }

  ~RbdDevice() override {
    const std::chrono::nanoseconds limit(timed_out_ ? 0 : image_->timeout_ns());
    std::packaged_task<void()> close([image = std::move(image_)]() mutable { image.reset(); });
    const std::future<void> closed = close.get_future();
    std::thread(std::move(close)).detach();
    closed.wait_for(limit);
  }

  Task<Status> OpenChannel() override {
    *channels_ = std::make_unique<Channel>();
    co_return Status();
  }
  void CloseChannel() override { channels_->reset(); }

  std::string_view interface() const override { return "librbd"; }
  bool evicted() const override { return blocklisted_; }
  uint64_t size_bytes() const override { return size_bytes_; }
  int wait_fd() const override { return (*channels_)->bell->fd.get(); }
  size_t in_flight() const override { return *channels_ ? (*channels_)->waiters.size() : 0; }

  Task<Status> Remeasure() override {
    CO_TRY_ASSIGN(const uint64_t bytes, co_await OnThread(&RbdImage::Measure));
    size_bytes_ = std::max(size_bytes(), RoundDown(bytes, kPageBytes));
    co_return Status();
  }

  // One who loses the lock is blocklisted, and so learns of it by its next request.
  Task<Result<uint64_t>> Reserve(uint64_t key, uint64_t stale_key) override {
    if (key == locked_key_) co_return key;
    const Call lock = [=](RbdImage& image) { return image.Lock(key, stale_key); };
    CO_TRY_ASSIGN(const uint64_t holder, co_await OnThread(lock));
    if (holder == key) locked_key_ = key;
    co_return holder;
  }

  // After a failure the next engine breaks the lock.
  Task<> Unreserve(uint64_t key) override {
    if (std::exchange(locked_key_, 0) != key) co_return;
    const Call unlock = [](RbdImage& image) -> Result<uint64_t> {
      TRY(image.Unlock());
      return uint64_t{0};
    };
    std::ignore = co_await OnThread(unlock);
  }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CountTransfer(IoDirection::kRead, buffers, *traffic_);
    return Request(Op::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CountTransfer(IoDirection::kWrite, buffers, *traffic_);
    return Request(Op::kWrite, offset_bytes, buffers);
  }
  // An image's own settings may turn the cache on again.
  Task<Status> Flush() override {
    ++traffic_->flushes;
    return Request(Op::kFlush, 0, {});
  }

  bool Poll() override {
    if (!*channels_) return false;
    Channel& channel = **channels_;
    if (eventfd_t rings = 0; channel.bell->rings != 0 && eventfd_read(wait_fd(), &rings) == 0)
      channel.bell->rings -= rings;
    if (channel.waiters.empty()) return false;
    const int64_t now_ns = MonotonicNs();
    return std::erase_if(channel.waiters, [&](Waiter* waiter) {
             const bool done = waiter->job.done;
             if (!done && now_ns < waiter->deadline_ns && !timed_out_) return false;
             waiter->in_time.Set(done);
             return true;
           }) != 0;
  }

 private:
  using Call = std::function<Result<uint64_t>(RbdImage&)>;

  Status Failure() const {
    if (blocklisted_)
      return Fail(EIO,
                  "Ceph has blocklisted this engine, since another has taken the device over; use "
                  "the volume there");
    if (timed_out_)
      return Fail(EIO,
                  "the Ceph cluster has not answered within {} s; once it is back, run 'evfs stop'",
                  image_->timeout_ns() / kSecondNs);
    return {};
  }

  std::shared_ptr<Job> MakeJob() const {
    auto job = std::make_shared<Job>();
    job->bell = (*channels_)->bell;
    return job;
  }

  Task<Result<uint64_t>> Await(const Job& job) {
    Waiter waiter{job, MonotonicNs() + image_->timeout_ns()};
    (*channels_)->waiters.push_back(&waiter);
    const bool in_time = co_await waiter.in_time;
    const int code = in_time ? job.outcome.code() : ETIMEDOUT;
    traffic_->errors += code != 0;
    if (code != ETIMEDOUT && code != kBlocklisted) co_return job.outcome;
    if (!(code == ETIMEDOUT ? timed_out_ : blocklisted_).exchange(true))
      LogLine(Failure().message());
    co_return Failure();
  }

  Task<Result<uint64_t>> OnThread(Call call) {
    CO_TRY(Failure());
    const std::shared_ptr<Job> job = MakeJob();
    std::thread([job, call = std::move(call), image = image_]() mutable {
      Result<uint64_t> result = call(*image);
      image.reset();
      job->Finish(std::move(result));
    }).detach();
    co_return co_await Await(*job);
  }

  Task<Status> Request(Op op, uint64_t offset_bytes, std::span<const iovec> buffers) {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes_)) co_return Status(EINVAL);
    const Slots::Held slot = co_await (*channels_)->requests.Take();
    CO_TRY(Failure());
    const std::shared_ptr<Job> job = MakeJob();
    job->bytes.resize(TotalBytes(buffers));
    char* next = job->bytes.data();
    if (op == Op::kWrite) {
      for (const iovec& buffer : buffers)
        next = std::copy_n(static_cast<char*>(buffer.iov_base), buffer.iov_len, next);
      if (write_allowed_ && !write_allowed_(offset_bytes)) co_return Status(ECANCELED);
    }
    image_->Start(op, offset_bytes, job->bytes, [job](int64_t result) {
      job->Finish(result < 0 ? Result<uint64_t>(Status(static_cast<int>(-result)))
                             : static_cast<uint64_t>(result));
    });
    CO_TRY_ASSIGN(const uint64_t bytes, co_await Await(*job));
    if (op != Op::kRead) co_return Status();
    if (bytes != job->bytes.size()) co_return Fail(EIO, "the device has shrunk while in use");
    for (const iovec& buffer : buffers)
      std::memcpy(buffer.iov_base, std::exchange(next, next + buffer.iov_len), buffer.iov_len);
    co_return Status();
  }

  std::shared_ptr<RbdImage> image_;
  std::atomic<uint64_t> size_bytes_;
  PerPoller<std::unique_ptr<Channel>> channels_;
  uint64_t locked_key_ = 0;
  std::atomic<bool> timed_out_ = false;
  std::atomic<bool> blocklisted_ = false;
};

}  // namespace

Result<std::unique_ptr<Device>> OpenRbdDevice(const DeviceName& name, bool read_only) {
  TRY_ASSIGN(std::unique_ptr<RbdImage> image, RbdImage::Open(name, read_only));
  TRY_ASSIGN(const uint64_t size_bytes, image->Measure());
  return std::make_unique<RbdDevice>(std::move(image), size_bytes);
}

}  // namespace evfs
