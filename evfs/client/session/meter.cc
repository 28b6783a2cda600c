#include "evfs/client/session/meter.h"

#include "evfs/client/runtime/kernel.h"

namespace evfs::client {
namespace {

using shm::Activity;

// Timing costs some 60 ns, so a thread does it about this often for each kind of operation.
constexpr int64_t kSampleGapNs = 20 * kMicrosecondNs;
// Periods are odd, so that they keep no step with pages.
constexpr uint32_t kMaxPeriod = 511;

constinit std::atomic<uint32_t> tallies_claimed = 0;

}  // namespace

Activity::Tally& Meter::ClaimTally(Activity& activity) {
  if (ThisThread(tally_offset) == 0) {
    ThisThread(tally_offset) =
        (1 + tallies_claimed++ % (Activity::kTallies - 1)) * sizeof(Activity::Tally);
  }
  return TallyIn(activity);
}

void Meter::CountUntimed(Activity& activity, shm::Operation operation) {
  ClaimTally(activity).counts[static_cast<size_t>(operation)].done += 1;
}

void Meter::CountReadMiss(Activity& activity) { ClaimTally(activity).read_misses += 1; }

[[gnu::noinline]] void Meter::Start(Activity& activity, shm::Operation operation) {
  Activity::Count& count = ClaimTally(activity).counts[static_cast<size_t>(operation)];
  activity_ = &activity;
  operation_ = operation;
  weight_ = count.period | 1;
  count.done += 1;
  start_ns_ = MonotonicNs();

  const int64_t gap_ns = start_ns_ - count.last_timed_ns;
  count.last_timed_ns = start_ns_;
  if (gap_ns < kSampleGapNs) {
    count.period = std::min(2 * weight_ + 1, kMaxPeriod);
  } else if (gap_ns > 4 * kSampleGapNs) {
    count.period = static_cast<uint32_t>(2 * kSampleGapNs * weight_ / gap_ns);
  }
  count.timed_after = count.done + (count.period | 1) - 1;
}

[[gnu::noinline]] void Meter::Finish() const {
  activity_->AddLatency(operation_, MonotonicNs() - start_ns_, weight_);
}

}  // namespace evfs::client
