#pragma once

#include <atomic>

#include "evfs/base/messages.h"
#include "evfs/base/range_set.h"
#include "evfs/bdev/device.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {

// The way for writes to a device, at which someone can watch each and have it wait. It is the first
// poller's, and any poller may write.
class Tap {
 public:
  // Both run on the first poller, and the writer waits for them.
  class Watcher {
   public:
    virtual Task<> BeforeWrite(Range bytes) = 0;
    virtual Task<> AfterWrite(uint64_t offset_bytes, std::span<const iovec> buffers) = 0;

   protected:
    ~Watcher() = default;
  };

  explicit Tap(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  // It sees every write that starts from now on, and every one that succeeds. Null for none.
  void SetWatcher(Watcher* watcher) { watcher_ = watcher; }
  bool watched() const { return watcher_ != nullptr; }

  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) {
    return Pass(offset_bytes, buffers, false);
  }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) {
    return Pass(offset_bytes, buffers, true);
  }

 private:
  Task<Status> Announce(uint64_t offset_bytes, std::span<const iovec> buffers, bool written) {
    Watcher* watcher = watcher_;
    if (watcher != nullptr && written) co_await watcher->AfterWrite(offset_bytes, buffers);
    if (watcher != nullptr && !written)
      co_await watcher->BeforeWrite({offset_bytes, offset_bytes + TotalBytes(buffers)});
    co_return Status();
  }

  Task<Status> Pass(uint64_t offset_bytes, std::span<const iovec> buffers, bool durably) {
    bool written = false;
    const auto announce = [&] { return Announce(offset_bytes, buffers, written); };
    if (watched()) CO_TRY(co_await Ask(kFirstPoller, announce));
    if (durably) {
      CO_TRY(co_await device_.WriteDurably(offset_bytes, buffers));
    } else {
      CO_TRY(co_await device_.Write(offset_bytes, buffers));
    }
    written = true;
    if (watched()) CO_TRY(co_await Ask(kFirstPoller, announce));
    co_return Status();
  }

  Device& device_;
  // All pollers see it change at one instant.
  std::atomic<Watcher*> watcher_ = nullptr;
};

}  // namespace evfs
