#include "evfs/cache/copy_crew.h"

#include <sched.h>

#include <cstring>
#include <utility>

#include "evfs/base/clock.h"

namespace evfs {
namespace {

// Less than this is copied before another core could start.
constexpr size_t kMinBatchBytes = 32 * kKiB;
constexpr int64_t kSpinNs = 100 * kMicrosecondNs;
constexpr uint32_t kSpinsBeforeYield = 1000;

}  // namespace

size_t CopyCrew::DoShares() {
  size_t bytes = 0;
  for (uint32_t left = unclaimed_.load(std::memory_order_relaxed); left != 0;) {
    // Pairs with the release in Run(): the share is filled.
    if (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
    for (const Copy& copy : shares_[--left]) {
      std::memcpy(copy.to, copy.from.data(), copy.from.size());
      bytes += copy.from.size();
    }
    // Pairs with the acquire in Run(): the bytes are in place.
    unfinished_.fetch_sub(1, std::memory_order_release);
  }
  return bytes;
}

void CopyCrew::Run() {
  unfinished_.store(shares_.size(), std::memory_order_relaxed);
  unclaimed_.store(shares_.size(), std::memory_order_release);
  if (std::exchange(gathered_bytes_, 0) >= kMinBatchBytes) {
    ++summons_;
    summons_.notify_all();
  }
  DoShares();
  for (uint32_t spins = 0; unfinished_.load(std::memory_order_acquire) != 0; ++spins) {
    // The poller that has the share may be waiting for this very core.
    spins < kSpinsBeforeYield ? CpuRelax() : void(sched_yield());
  }
  for (std::vector<Copy>& share : shares_) share.clear();
}

void CopyCrew::Dismiss() {
  dismissed_ = true;
  ++summons_;
  summons_.notify_all();
}

bool CopyCrew::Help() {
  const uint32_t seen = summons_;
  if (dismissed_) return false;
  helped_bytes_.fetch_add(DoShares(), std::memory_order_relaxed);
  const int64_t end_ns = MonotonicNs() + kSpinNs;
  while (summons_ == seen && MonotonicNs() < end_ns) CpuRelax();
  summons_.wait(seen);
  return true;
}

}  // namespace evfs
