#pragma once

#include <atomic>
#include <functional>

#include "evfs/base/messages.h"
#include "evfs/base/range_set.h"
#include "evfs/bdev/device.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {

// The way for writes to a device, at which someone can have each wait. It is the first poller's,
// and any poller may write.
class Tap {
 public:
  // It runs on the first poller, and the write follows it.
  using Watcher = std::function<Task<>(Range bytes)>;

  explicit Tap(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  // It sees every write that starts from now on. Null for none.
  void SetWatcher(const Watcher* watcher) { watcher_ = watcher; }
  bool watched() const { return watcher_ != nullptr; }

  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) {
    return watched() ? WriteWatched(offset_bytes, buffers, false)
                     : device_.Write(offset_bytes, buffers);
  }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) {
    return watched() ? WriteWatched(offset_bytes, buffers, true)
                     : device_.WriteDurably(offset_bytes, buffers);
  }

 private:
  Task<Status> Announce(Range bytes) {
    if (const Watcher* watcher = watcher_) co_await (*watcher)(bytes);
    co_return Status();
  }

  Task<Status> WriteWatched(uint64_t offset_bytes, std::span<const iovec> buffers, bool durably) {
    const Range bytes{offset_bytes, offset_bytes + TotalBytes(buffers)};
    CO_TRY(co_await Ask(kFirstPoller, [this, bytes] { return Announce(bytes); }));
    if (durably) co_return co_await device_.WriteDurably(offset_bytes, buffers);
    co_return co_await device_.Write(offset_bytes, buffers);
  }

  Device& device_;
  // All pollers see it change at one instant.
  std::atomic<const Watcher*> watcher_ = nullptr;
};

}  // namespace evfs
