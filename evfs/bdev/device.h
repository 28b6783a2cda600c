#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/base/units.h"

namespace evfs {

// The most buffers in one read or write.
inline constexpr size_t kMaxIoBuffers = 256;
// The smallest device that can hold a volume.
inline constexpr uint64_t kMinDeviceBytes = 32 * kMiB;

// Storage with a volatile write cache. Owning poller only.
//
// Offsets, buffer addresses and buffer lengths are multiples of kPageBytes. The buffers and their
// list must outlive the task. Any number of tasks may be in flight; they finish in any order, and
// may do so without suspending. A transfer is whole or it fails.
class Device {
 public:
  virtual ~Device() = default;

  // Comes before all other calls, inside Driver::Run(); a driver makes it when it formats or loads.
  // It succeeds at once on a device that is connected, as all but SPDK's are from the start.
  virtual Task<Status> Connect() { co_return Status(); }

  virtual uint64_t size_bytes() const = 0;

  virtual Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) = 0;
  // Success means visible to reads. A power cut may drop or tear it until a Flush() returns.
  virtual Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) = 0;
  // Makes durable every write that had finished when it was called.
  virtual Task<Status> Flush() = 0;

  // Offers memory that many transfers will use. True if the device has pinned it, to save a copy in
  // each; its pages must then stay in place until UnregisterMemory(). Any memory works without.
  virtual bool RegisterMemory(std::span<std::byte>) { return false; }
  virtual void UnregisterMemory(std::span<std::byte>) {}

  // Submits what is queued and schedules the tasks that are done. Never blocks, and is cheap when
  // nothing is in flight. Returns whether it did anything.
  virtual bool Poll() = 0;
  // After a Poll() that returned false, this descriptor becomes readable when there is more to do.
  virtual int wait_fd() const = 0;
  virtual size_t in_flight() const = 0;
};

}  // namespace evfs
