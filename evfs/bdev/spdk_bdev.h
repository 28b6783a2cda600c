#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "evfs/base/sync.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/bdev/slots.h"
#include "evfs/bdev/spdk_dma.h"

struct spdk_bdev;
struct spdk_bdev_desc;
struct spdk_io_channel;
struct spdk_nvme_cmd;

namespace evfs::spdk {

// One poller's open of an SPDK bdev, with tasks in place of callbacks. Inside RunReactors() only,
// but it may be destroyed later: it closes itself when the bdev goes away, as all do when the
// reactor stops.
class Bdev {
 public:
  // What all opens of a bdev have in common.
  struct Shared {
    // As for Device::SetWriteCheck(). It may be empty.
    const std::function<bool(uint64_t)>& write_allowed;
    // With `needs_dma`, transfers outside `dma` go through a copy.
    bool needs_dma = false;
    bool read_only = false;
    DmaRanges dma = {};
    // Counted as SPDK reports them, before their tasks resume. Those that renew a claim are left
    // out, since no flush vouches for them.
    std::atomic<uint64_t> writes_finished = 0;
    std::atomic<uint64_t> size_bytes = 0;
  };

  explicit Bdev(Shared& shared) : shared_(shared) {}
  Bdev(const Bdev&) = delete;
  Bdev& operator=(const Bdev&) = delete;
  ~Bdev() { Close(); }

  Task<Status> Open(std::string name);
  bool is_open() const { return descriptor_ != nullptr && !removed_; }

  uint64_t size_bytes() const { return shared_.size_bytes; }
  // For the first poller, as Device::Remeasure().
  Status Remeasure();
  bool can_flush() const { return can_flush_; }
  // While it is open.
  spdk_bdev* get() const;
  spdk_bdev_desc* descriptor() const { return descriptor_; }
  uint64_t errors() const { return errors_; }
  uint64_t bounced_bytes() const { return bounced_bytes_; }

  Task<Status> Transfer(IoDirection direction, uint64_t offset_bytes,
                        std::span<const iovec> buffers);
  Task<Status> Flush();
  // Of a bdev that is an NVMe namespace on a fabric.
  Task<Status> PassOn(const spdk_nvme_cmd& command, std::span<std::byte> data);
  // Sends again the requests that an NVMe controller was cut off from.
  void Poll();
  size_t in_flight() const { return requests_.taken(); }

 private:
  // Well within SPDK's pool of requests. As many copies of 1 MiB, on all pollers, fit in its heap.
  static constexpr size_t kMaxRequests = 128;
  enum class Op : uint8_t { kRead, kWrite, kFlush, kCommand };
  enum class Outcome : uint8_t { kDone, kFailed, kCutOff };
  struct Request;

  Task<Status> TransferByCopy(IoDirection direction, uint64_t offset_bytes,
                              std::span<const iovec> buffers);
  Task<Status> Submit(Op op, uint64_t offset_bytes, std::span<const iovec> buffers,
                      const spdk_nvme_cmd* command = nullptr);
  void Measure();
  void Close();

  Shared& shared_;
  spdk_bdev_desc* descriptor_ = nullptr;
  spdk_io_channel* channel_ = nullptr;

  bool can_flush_ = false;
  bool may_come_back_ = false;
  std::optional<int64_t> cut_off_since_ns_;
  int64_t next_retry_ns_ = 0;
  WaitQueue retries_;
  uint64_t bounced_bytes_ = 0;
  uint64_t errors_ = 0;

  Slots requests_{kMaxRequests};
  Slots copies_{kMaxRequests / PollerCount()};
  size_t submitted_ = 0;
  bool removed_ = false;
};

}  // namespace evfs::spdk
