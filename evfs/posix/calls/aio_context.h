#pragma once

#include <linux/aio_abi.h>

#include <span>

#include "evfs/client/data/call_queue.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/aio_device_reads.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

// What a context is the address of. Its events follow, and a process may take them by itself.
struct KernelAioRing {
  static KernelAioRing& Of(aio_context_t id) { return *reinterpret_cast<KernelAioRing*>(id); }

  uint32_t number;
  uint32_t capacity;
  std::atomic<uint32_t> head;
  std::atomic<uint32_t> tail;
  uint32_t magic;
  uint32_t unused[3];
};

// The requests on files of a mount that one of the kernel's contexts has had, and their events. As
// in the kernel, only direct I/O is still in flight when Submit() returns. Any thread.
class AioContext {
 public:
  // The threads that are in io_getevents(), for any context. Each counts itself before it looks
  // one up. Only a lone one may take the kernel's events without it.
  static constinit inline std::atomic<uint32_t> takers = 0;

  explicit AioContext(aio_context_t id) : id_(id) {}

  Status Submit(File& file, iocb& routed);
  // Moves events to `out`. If there are none it may sleep first, until about `deadline_ns`.
  // EAGAIN if it has nothing to wait for.
  Result<size_t> Take(std::span<io_event> out, int64_t deadline_ns);
  // For all events that the kernel gives.
  void Translate(std::span<io_event> events);
  void Drain();

 private:
  // The system's default limit on requests.
  static constexpr uint32_t kCapacity = 65536;

  void Post(uint64_t data, uint64_t routed, long result) {
    events_[(first_ + count_++) % kCapacity] = {data, routed, result, 0};
  }
  bool KernelHasEvents() const {
    return KernelAioRing::Of(id_).head != KernelAioRing::Of(id_).tail;
  }
  size_t TakeKernels(std::span<io_event> out);
  void Collect();
  Status AwaitOne();
  void Linger(int64_t deadline_ns);
  Result<bool> StartDirect(File& file, const iocb& routed);

  const aio_context_t id_;
  client::Mutex mutex_;
  AioDeviceReads device_reads_;
  client::CallQueue queue_;
  client::YieldBackoff backoff_;
  uint32_t first_ = 0;
  uint32_t count_ = 0;
  io_event events_[kCapacity];
};

}  // namespace evfs::posix
