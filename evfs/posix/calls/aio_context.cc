#include "evfs/posix/calls/aio_context.h"

#include <mutex>

#include "evfs/client/data/storage.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

// How long a wait for the engine goes without looking at reads of the device.
constexpr int64_t kDeviceCheckNs = 50 * kMicrosecondNs;

Outcome Perform(File& file, const iocb& routed) {
  const iovec single = {reinterpret_cast<void*>(routed.aio_buf), routed.aio_nbytes};
  const auto* pieces = reinterpret_cast<const iovec*>(routed.aio_buf);
  const auto count = static_cast<long>(routed.aio_nbytes);
  switch (routed.aio_lio_opcode) {
    case IOCB_CMD_PREAD:
      return ReadVector(file, &single, 1, routed.aio_offset, routed.aio_rw_flags);
    case IOCB_CMD_PWRITE:
      return WriteVector(file, &single, 1, routed.aio_offset, routed.aio_rw_flags);
    case IOCB_CMD_PREADV:
      return ReadVector(file, pieces, count, routed.aio_offset, routed.aio_rw_flags);
    case IOCB_CMD_PWRITEV:
      return WriteVector(file, pieces, count, routed.aio_offset, routed.aio_rw_flags);
    default:
      return Done(client::Sync(file, routed.aio_lio_opcode == IOCB_CMD_FDSYNC));
  }
}

}  // namespace

size_t AioContext::TakeKernels(std::span<io_event> out) {
  KernelAioRing& ring = KernelAioRing::Of(id_);
  const auto* const events = reinterpret_cast<const io_event*>(&ring + 1);
  uint32_t head = ring.head;
  size_t taken = 0;
  for (; taken < out.size() && head != ring.tail; head = (head + 1) % ring.capacity) {
    if (!shm::GuardedCopy(&out[taken], &events[head], sizeof(io_event))) break;
    ++taken;
  }
  ring.head.store(head, std::memory_order_release);
  device_reads_.Finish(out.first(taken));
  return taken;
}

void AioContext::Translate(std::span<io_event> events) {
  const std::lock_guard lock(mutex_);
  device_reads_.Finish(events);
}

void AioContext::Collect() {
  while (const auto done = queue_.TakeFinished()) Post(done->tags[0], done->tags[1], done->result);
}

Status AioContext::AwaitOne() {
  Status slept = queue_.queue_pair()->Doze([this] { return queue_.AnyFinished(); });
  Collect();
  return slept;
}

void AioContext::Drain() {
  const std::lock_guard lock(mutex_);
  while (!queue_.idle()) (void)AwaitOne();
  device_reads_.Abandon();
}

// False for a request that has to be done on the spot.
Result<bool> AioContext::StartDirect(File& file, const iocb& routed) {
  const bool writes = routed.aio_lio_opcode == IOCB_CMD_PWRITE;
  const iovec buffer = {reinterpret_cast<void*>(routed.aio_buf), routed.aio_nbytes};
  const auto offset_bytes = static_cast<uint64_t>(routed.aio_offset);
  if ((!writes && routed.aio_lio_opcode != IOCB_CMD_PREAD) ||
      (routed.aio_flags & IOCB_FLAG_RESFD) != 0 ||
      !MayBeInFlight(file, buffer, offset_bytes, routed.aio_rw_flags)) {
    return false;
  }
  if (!writes && device_reads_.Start(id_, file, routed)) {
    return true;
  }
  while (true) {
    const auto started =
        queue_.Start({&file,
                      writes ? shm::CallKind::kWriteDirect : shm::CallKind::kRead,
                      writes ? client::SyncCallFlags(file.flags()) : shm::kCallDirect,
                      buffer,
                      offset_bytes,
                      {routed.aio_data, reinterpret_cast<uint64_t>(&routed)}});
    if (started.ok()) {
      if (const auto& done = *started) Post(done->tags[0], done->tags[1], done->result);
      return true;
    }
    if (started.code() != EAGAIN) return started.status();
    (void)AwaitOne();
  }
}

Status AioContext::Submit(File& file, iocb& routed) {
  const uint16_t opcode = routed.aio_lio_opcode;
  const bool reads = opcode == IOCB_CMD_PREAD || opcode == IOCB_CMD_PREADV;
  const bool writes = opcode == IOCB_CMD_PWRITE || opcode == IOCB_CMD_PWRITEV;
  if (!reads && !writes && opcode != IOCB_CMD_FSYNC && opcode != IOCB_CMD_FDSYNC)
    return Status(EINVAL);
  if ((reads && !file.readable()) || (writes && !file.writable())) return Status(EBADF);
  if (routed.aio_offset < 0 || (reads && !file.regular())) return Status(EINVAL);

  const std::lock_guard lock(mutex_);
  if (count_ + shm::kReplySlots >= kCapacity) return Status(EAGAIN);
  TRY_ASSIGN(const bool started, StartDirect(file, routed));
  if (started) return {};
  const Outcome outcome = Perform(file, routed);
  Post(routed.aio_data, reinterpret_cast<uint64_t>(&routed), AsKernel(outcome));
  if (const uint64_t one = 1; (routed.aio_flags & IOCB_FLAG_RESFD) != 0) {
    Kernel(SYS_write, routed.aio_resfd, &one, sizeof(one));
  }
  return {};
}

// Lets go of the mutex between looks, so that others may submit.
void AioContext::Linger(int64_t deadline_ns) {
  const auto ready = [this] {
    const std::lock_guard lock(mutex_);
    Collect();
    return count_ != 0 || KernelHasEvents() || queue_.idle();
  };
  client::YieldBackoff backoff = backoff_;
  mutex_.unlock();
  backoff.YieldUntil(ready, deadline_ns);
  mutex_.lock();
  backoff_ = backoff;
}

Result<size_t> AioContext::Take(std::span<io_event> out, int64_t deadline_ns) {
  const std::lock_guard lock(mutex_);
  Collect();
  if (count_ == 0 && takers == 1 && KernelHasEvents()) return TakeKernels(out);
  if (count_ == 0 && deadline_ns != 0 && !queue_.idle()) Linger(deadline_ns);
  if (count_ == 0 && queue_.idle()) return Status(EAGAIN);
  if (count_ == 0 && deadline_ns != 0 && !KernelHasEvents()) {
    if (!device_reads_.idle()) deadline_ns = std::min(deadline_ns, MonotonicNs() + kDeviceCheckNs);
    // Others may submit while this thread sleeps.
    const auto finished = [this] {
      const bool any = queue_.AnyFinished();
      mutex_.unlock();
      return any;
    };
    Status slept = queue_.queue_pair()->Doze(finished, deadline_ns);
    mutex_.lock();
    if (slept.code() == EINTR) return slept;
    Collect();
  }
  const size_t taken = std::min<size_t>(out.size(), count_);
  for (io_event& event : out.first(taken)) event = events_[first_++ % kCapacity];
  count_ -= taken;
  if (count_ == 0) first_ = 0;
  return taken;
}

}  // namespace evfs::posix
