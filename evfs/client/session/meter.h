// Counts an operation for `evfs top`, and times a sample of them. Any thread, signal handlers too.
#pragma once

#include <cstdint>

#include "evfs/client/runtime/this_thread.h"
#include "evfs/shm/activity.h"

namespace evfs::client {

// Lasts as long as the operation.
class Meter {
 public:
  [[gnu::always_inline]] Meter(shm::Activity& activity, shm::Operation operation) {
    shm::Activity::Count& count = TallyIn(activity).counts[static_cast<size_t>(operation)];
    if (const uint64_t done = count.done; done < count.timed_after) [[likely]] {
      count.done = done + 1;
    } else {
      Start(activity, operation);
    }
  }
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  [[gnu::always_inline]] ~Meter() {
    if (activity_ != nullptr) [[unlikely]] {
      Finish();
    }
  }

  // For an operation that outlives the call which starts it.
  static void CountUntimed(shm::Activity& activity, shm::Operation operation);
  static void CountReadMiss(shm::Activity& activity);

 private:
  static constinit thread_local inline uint64_t tally_offset = 0;

  static shm::Activity::Tally& TallyIn(shm::Activity& activity) {
    return *reinterpret_cast<shm::Activity::Tally*>(reinterpret_cast<char*>(activity.tallies) +
                                                    ThisThread(tally_offset));
  }
  static shm::Activity::Tally& ClaimTally(shm::Activity& activity);
  void Start(shm::Activity& activity, shm::Operation operation);
  void Finish() const;

  // The rest is set only if this is.
  shm::Activity* activity_ = nullptr;
  int64_t start_ns_;
  uint32_t weight_;
  shm::Operation operation_;
};

}  // namespace evfs::client
