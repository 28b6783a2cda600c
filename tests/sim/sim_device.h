#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "evfs/base/sync.h"
#include "evfs/bdev/device.h"
#include "tests/sim/sim_image.h"

namespace evfs {

enum class SimOp : uint8_t { kRead, kWrite, kFlush };

struct SimRequest {
  SimOp op = SimOp::kRead;
  uint64_t offset_bytes = 0;
  uint64_t length_bytes = 0;
  // How many requests of the same kind were submitted before it.
  uint64_t index = 0;
};

// All optional. A hook may look at the device and take images, but must not run tasks.
struct SimHooks {
  // Whether the request fails with EIO. A failed write may still land. What a failed flush should
  // have saved stays at risk for good, as it does on Linux.
  std::function<bool(const SimRequest&)> fail;
  // Whether a flush reports success and does nothing.
  std::function<bool(const SimRequest&)> ignore_flush;
  // Called just after a write or a flush takes effect, and before its task hears of it.
  std::function<void(const SimRequest&)> on_change;
};

// A device in memory that is as unhelpful as its contract allows, the same way for the same seed.
// A request takes effect at one random step and finishes at a later one. It aborts on a transfer
// that is misaligned or out of range.
class SimDevice : public Device {
 public:
  SimDevice(SimImage image, uint64_t seed);
  SimDevice(uint64_t size_bytes, uint64_t seed) : SimDevice(SimImage(size_bytes), seed) {}

  SimHooks& hooks() { return hooks_; }
  // How many requests of this kind were submitted.
  uint64_t count(SimOp op) const { return counts_[static_cast<size_t>(op)]; }

  // What reads see, which is also what outlives a killed process.
  const SimImage& contents() const { return visible_; }
  // What a power cut leaves at the least.
  const SimImage& durable() const { return durable_; }
  // What a power cut might leave now: unflushed writes are dropped, reordered, and torn in units of
  // `tear_bytes` (512 or 8). It does not disturb the device's own random choices.
  SimImage CrashImage(uint64_t seed, size_t tear_bytes = 512) const;

  void FlipBit(uint64_t offset_bytes, unsigned bit);
  void Enlarge(uint64_t size_bytes) {
    visible_.Enlarge(size_bytes);
    durable_.Enlarge(size_bytes);
  }

  uint64_t size_bytes() const override { return visible_.size_bytes(); }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Submit(SimOp::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Submit(SimOp::kWrite, offset_bytes, buffers);
  }
  Task<Status> Flush() override { return Submit(SimOp::kFlush, 0, {}); }
  // It saves those pages alone, and counts as a write and a flush.
  bool writes_durably() const override { return true; }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CO_TRY(co_await Write(offset_bytes, buffers));
    co_return co_await Submit(SimOp::kFlush, offset_bytes, buffers);
  }
  // Takes one step of one of the calling poller's requests. It returns false only when none is in
  // flight.
  bool Poll() override;
  int wait_fd() const override { return -1; }
  size_t in_flight() const override { return pending_[ThisPoller()].size(); }

 private:
  struct Pending {
    SimRequest request;
    std::span<const iovec> buffers;
    uint64_t submitted_at = 0;
    bool took_effect = false;
    bool failed = false;
    Completion<Status> done;
  };
  // One unflushed write of one page.
  struct Version {
    SimImage::SharedPage page;
    uint64_t write_index = 0;
    uint64_t finished_at = 0;
  };

  Task<Status> Submit(SimOp op, uint64_t offset_bytes, std::span<const iovec> buffers);
  void TakeEffect(Pending& pending);
  void ApplyWrite(const Pending& pending);
  void ApplyFlush(const Pending& pending);
  void Finish(Pending& pending);

  SimImage visible_;
  SimImage durable_;
  // By page, oldest first.
  std::map<uint64_t, std::vector<Version>> unflushed_;
  std::array<std::vector<Pending*>, kMaxPollers> pending_;
  std::array<uint64_t, 3> counts_{};
  uint64_t clock_ = 0;
  std::minstd_rand random_;
  SimHooks hooks_;
};

}  // namespace evfs
