// One poller's way to hand the requests for a file to the kernel.
#pragma once

#include <sys/uio.h>

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "evfs/base/result.h"
#include "evfs/base/sync.h"

namespace evfs {

class KernelQueue {
 public:
  // The most requests that have been added and are not done.
  static constexpr unsigned kDepth = 256;

  struct Request {
    enum Op : uint8_t { kRead, kWrite, kFlush };

    Op op;
    uint64_t offset_bytes = 0;
    std::span<const iovec> buffers = {};
    // As for pwritev2().
    int flags = 0;
    // Gets a count of bytes, or a negated errno.
    Completion<int> done = {};
  };

  virtual ~KernelQueue() = default;

  virtual std::string_view name() const = 0;
  // `request` must last until it is done.
  virtual void Add(Request& request) = 0;
  // Sends what was added, and gives whether there was anything. What the kernel has no memory to
  // take stays. If `write_allowed` is set, a write that it turns down gets EBADF.
  virtual bool Submit(const std::function<bool(uint64_t offset_bytes)>& write_allowed) = 0;
  // Gives how many requests it has finished.
  virtual unsigned Reap() = 0;
  // Readable when there are some to reap.
  virtual int wait_fd() const = 0;
};

// `file` must outlast the queue.
Result<std::unique_ptr<KernelQueue>> OpenUringQueue(int file);
Result<std::unique_ptr<KernelQueue>> OpenAioQueue(int file);

}  // namespace evfs
