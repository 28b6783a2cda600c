#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "evfs/base/per_poller.h"
#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/base/units.h"

namespace evfs {

// The most buffers in one read or write.
inline constexpr size_t kMaxIoBuffers = 256;
// The smallest device that can hold a volume.
inline constexpr uint64_t kMinDeviceBytes = 32 * kMiB;

// The requests that a device has been given.
struct DeviceTraffic {
  uint64_t reads = 0;
  uint64_t read_bytes = 0;
  uint64_t writes = 0;
  uint64_t written_bytes = 0;
  uint64_t flushes = 0;
  // Those that have failed.
  uint64_t errors = 0;
};

// Storage with a volatile write cache. It is the first poller's. Another that has opened a channel
// may read and write too, and Poll(), wait_fd(), in_flight() and the counts are of the caller's.
//
// Offsets, buffer addresses and buffer lengths are multiples of kPageBytes. The buffers and their
// list must outlive the task. Any number of tasks may be in flight; they finish in any order, and
// may do so without suspending. A transfer is whole or it fails.
class Device {
 public:
  virtual ~Device() = default;

  // Comes before all other calls, inside Driver::Run(); a driver makes it when it formats or loads.
  // It writes nothing, and may be called again. EBUSY if an engine elsewhere has the device.
  virtual Task<Status> Connect() { co_return Status(); }
  // Makes this process the device's only writer, or gives EBUSY. It may write, so it comes once the
  // device is known to be ours, but before anything is read that writes will build on. A write
  // makes it if nobody has.
  virtual Task<Status> Claim() { co_return Status(); }
  // Comes last, with nothing in flight, and lets the next engine in at once.
  virtual Task<> Release() { co_return; }
  // For a further poller, once the device is claimed. It closes the channel before Release(), even
  // after a failure.
  virtual Task<Status> OpenChannel() { co_return Status(); }
  virtual void CloseChannel() {}

  // What it is reached through, such as "io_uring".
  virtual std::string_view interface() const { return {}; }
  // Whether another engine has taken the device over. All requests then fail.
  virtual bool evicted() const { return false; }
  // Whether it has work of its own, for which an engine should stay.
  virtual bool rebuilding() const { return false; }
  // What an operator should know of its state. Empty if all is well.
  virtual std::string warning() const { return {}; }
  // Whether the pages of device_records.h are its own, and not to be written.
  virtual bool keeps_records() const { return false; }

  // Has the device itself refuse the writes of all but this process, whose key is `key`. It takes
  // that right from `stale_key` but from no other, and gives the key that has it afterwards. A
  // device that cannot refuse gives `key`.
  virtual Task<Result<uint64_t>> Reserve(uint64_t key, uint64_t /*stale_key*/) { co_return key; }
  virtual Task<> Unreserve(uint64_t /*key*/) { co_return; }
  // `allowed` is asked, on any poller, at the last moment before a write leaves the process,
  // however long that has been queued. One that it turns down fails with ECANCELED.
  void SetWriteCheck(std::function<bool(uint64_t offset_bytes)> allowed) {
    write_allowed_ = std::move(allowed);
  }

  // The kernel's file that has the same bytes at the same offsets, if there is one.
  struct KernelFile {
    int fd = -1;
    // It is to be mapped, not read.
    bool is_memory = false;
  };
  virtual KernelFile kernel_file() const { return {}; }
  // By CLOCK_BOOTTIME. Until then no other engine can have written.
  virtual int64_t lease_end_ns() const { return INT64_MAX; }

  virtual uint64_t size_bytes() const = 0;
  // Has size_bytes() follow a device that has been enlarged. It never gets less.
  virtual Task<Status> Remeasure() { co_return Status(); }

  virtual Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) = 0;
  // Success means visible to reads. A power cut may drop or tear it until a Flush() returns.
  virtual Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) = 0;
  // Makes durable every write that had finished, on any channel, when it was called.
  virtual Task<Status> Flush() = 0;
  // Whether it has WriteDurably(): a write that is durable when it returns, in one request. That
  // says nothing of other writes. First poller only.
  virtual bool writes_durably() const { return false; }
  virtual Task<Status> WriteDurably(uint64_t /*offset_bytes*/, std::span<const iovec> /*buffers*/) {
    co_return Status(ENOTSUP);
  }

  // Whether the poller has nothing to do but wait for the device. A quick one may then hold it for
  // a small request that is alone, which saves the kernel a change of threads.
  virtual void SetMayWait(bool /*may_wait*/) {}

  // See RegisteredMemory.
  virtual bool pins_memory() const { return false; }
  virtual void RegisterMemory(std::span<std::byte>) {}
  virtual void UnregisterMemory(std::span<std::byte>) {}
  // What transfers have copied because the device could not reach their memory.
  virtual uint64_t bounced_bytes() const { return 0; }

  // Submits what is queued and schedules the tasks that are done. Never blocks, and is cheap when
  // nothing is in flight. Returns whether it did anything.
  virtual bool Poll() = 0;
  // After a Poll() that returned false, this descriptor becomes readable when there is more to do.
  virtual int wait_fd() const = 0;
  virtual size_t in_flight() const = 0;

  // Kept by the devices that OpenDevice() gives.
  virtual DeviceTraffic traffic() const { return *traffic_; }

 protected:
  PerPoller<DeviceTraffic> traffic_;
  std::function<bool(uint64_t offset_bytes)> write_allowed_;
};

// Whole pages that many transfers will use. A connected device may pin those that they do use, to
// save a copy, so the pages must stay in place for as long as this lasts. Any memory works without.
class RegisteredMemory {
 public:
  RegisteredMemory(Device& device, void* start, size_t size_bytes)
      : device_(device), bytes_(static_cast<std::byte*>(start), size_bytes) {
    device_.RegisterMemory(bytes_);
  }
  RegisteredMemory(const RegisteredMemory&) = delete;
  RegisteredMemory& operator=(const RegisteredMemory&) = delete;
  ~RegisteredMemory() { device_.UnregisterMemory(bytes_); }

 private:
  Device& device_;
  std::span<std::byte> bytes_;
};

}  // namespace evfs
