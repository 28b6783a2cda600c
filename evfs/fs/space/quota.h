#pragma once

#include <cstdint>

#include "evfs/base/messages.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/reclaimer.h"
#include "evfs/fs/space/space.h"

namespace evfs::fs {

// The space that a shard may give to its files without asking the first poller. Threads' allowances
// are parts of it. Whatever its files take is either reported, or still counted there as its quota.
class Quota {
 public:
  // All that it touches.
  struct Parts {
    const Layouts& layouts;
    OnFirstPoller<Space> space;
    OnFirstPoller<Reclaimer> reclaimer;
  };

  explicit Quota(const Parts& parts) : parts_(parts) {}

  // After a success of either, add the pages to a Layout before any suspension.
  [[nodiscard]] bool TryTake(uint64_t pages, Space::Claim claim);
  // Asks the first poller, which reclaims if it must. Follow it with Report(), which gives back
  // what was not used after all.
  Task<Status> Take(uint64_t pages, Space::Claim claim);

  Task<shm::VolumeUsage> MeasureUsage() {
    return parts_.reclaimer.Ask([](Reclaimer& first) { return first.MeasureUsage(); });
  }

  // What is in no allowance, and how much of it one thread should get.
  uint64_t spare_pages() const { return held_pages_ - std::min(held_pages_, allowance_pages_); }
  uint64_t fair_allowance_pages() {
    RefillIfLow();
    return target_pages_ / 2;
  }
  uint64_t allowance_pages() const { return allowance_pages_; }
  void BeginAllowance(uint64_t pages) { allowance_pages_ += pages; }
  void EndAllowance(uint64_t pages) { allowance_pages_ -= pages; }

  // Tells the first poller what the files take by now.
  void Report();
  // The same, and gives back all that is spare. It must come before the quota is destroyed.
  Task<> Return();
  // Twice a second.
  void Tick();

 private:
  void RefillIfLow();
  Task<Status> Refill();

  const Parts parts_;
  uint64_t held_pages_ = 0;
  uint64_t allowance_pages_ = 0;
  uint64_t target_pages_ = 0;
  // Since the last report.
  uint64_t spent_pages_ = 0;
  Layouts::Totals reported_;
  TaskGroup refills_;
  // The first poller had nothing to give, and there has been no sign that it has now.
  bool refused_ = false;
};

}  // namespace evfs::fs
