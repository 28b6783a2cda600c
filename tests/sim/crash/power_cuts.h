#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "tests/sim/crash/history.h"
#include "tests/sim/crash/workload.h"
#include "tests/sim/sim_engine.h"

namespace evfs::crash {

// Takes what power cuts would leave of a device while a workload goes on, and later checks each
// image: it must pass fsck, mount, match the History, and leak nothing. Drivers take turns, and so
// do 1, 2 and 3 pollers.
class PowerCuts {
 public:
  struct Plan {
    // One in this many writes and flushes is followed by a cut.
    uint32_t every = 1;
    // One in this many recoveries is itself cut, at each of its writes.
    uint32_t recovery_every = 16;
  };

  PowerCuts(uint64_t seed, Plan plan) : random_(seed), plan_(plan) {}

  // `moment` is asked at each cut.
  void Watch(SimDevice& device, std::function<Moment()> moment);
  void CutNow(const SimDevice& device, Moment moment);

  // Checks and forgets the cuts so far. Empty if all is well; else what is wrong with the first.
  std::string Check(const History& history);
  uint64_t checked() const { return checked_; }
  uint64_t checked_in_recovery() const { return checked_in_recovery_; }

 private:
  struct Cut {
    SimImage image;
    Moment moment;
    bool in_recovery = false;
  };

  std::string CheckOne(const Cut& cut, const History& history);

  std::minstd_rand random_;
  Plan plan_;
  std::vector<Cut> cuts_;
  uint64_t checked_ = 0;
  uint64_t checked_in_recovery_ = 0;
};

// Empty if every cluster and block in use belongs to something; else what leaks. It first takes
// back all that the volume can.
std::string FindLeak(SimEngine& engine);

}  // namespace evfs::crash
