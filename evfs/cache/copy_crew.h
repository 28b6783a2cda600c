#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "evfs/base/cpu.h"

namespace evfs {

// Spreads copies over an engine's pollers. The first one gathers a batch and splits it into shares,
// and each share goes to whichever poller claims it. So one that sleeps or has lost its core holds
// nobody up, unless it is in the middle of a share.
class CopyCrew {
 public:
  explicit CopyCrew(uint32_t pollers) : shares_(size_t{pollers} * kSharesPerPoller) {}

  // First poller only.

  // Copies with the same key are done in order. Both places must last until Run().
  void Add(uint32_t key, std::byte* to, std::span<const std::byte> from) {
    shares_[key % shares_.size()].push_back({to, from});
    gathered_bytes_ += from.size();
  }
  size_t gathered_bytes() const { return gathered_bytes_; }
  // Returns once all that was added is done.
  void Run();
  // What the other pollers have copied.
  uint64_t helped_bytes() const { return helped_bytes_.load(std::memory_order_relaxed); }
  void Dismiss();

  // For the others, to call until it returns false. It spins for a batch, then sleeps until one
  // comes.
  bool Help();

 private:
  static constexpr uint32_t kSharesPerPoller = 4;

  struct Copy {
    std::byte* to;
    std::span<const std::byte> from;
  };

  // Gives the bytes that it copied.
  size_t DoShares();

  std::vector<std::vector<Copy>> shares_;
  size_t gathered_bytes_ = 0;

  alignas(kCacheLineBytes) std::atomic<uint32_t> unclaimed_ = 0;
  std::atomic<uint32_t> unfinished_ = 0;
  // Changes with each batch, and on dismissal.
  std::atomic<uint32_t> summons_ = 0;
  std::atomic<bool> dismissed_ = false;
  std::atomic<uint64_t> helped_bytes_ = 0;
};

}  // namespace evfs
