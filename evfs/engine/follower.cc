#include "evfs/engine/follower.h"

#include <algorithm>

#include "evfs/base/scheduling.h"

namespace evfs::engine {
namespace {

// Calls that come this soon after an answer repay a spin on another processor, if they outnumber
// the others by this much.
constexpr int64_t kQuickGapNs = 300 * kMicrosecondNs;
constexpr uint32_t kQuickPerOther = 4;
constexpr uint32_t kMaxHaste = 3 * kQuickPerOther;
// Fewer in a round are no sign of a ring that is filling.
constexpr uint32_t kManyPredictions = 12;
// A long chore belongs wherever the kernel finds room.
constexpr int64_t kMaxPinnedWorkNs = 2 * kMillisecondNs;

// A program names its processor, so it may be any number.
bool Has(const cpu_set_t& set, int32_t cpu) {
  return cpu >= 0 && cpu < CPU_SETSIZE && CPU_ISSET(cpu, &set);
}

cpu_set_t Only(int32_t cpu) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  return one;
}

}  // namespace

void Follower::Note(const Rounds::Work& work, const Rounds::Answers& answers, int64_t now_ns) {
  bool both_busy = false;
  if (work.calls != 0) {
    came_soon_ = now_ns - answered_ns_ < kQuickGapNs;
    const bool same = std::exchange(leader_, work.caller) == work.caller;
    streak_ = same ? std::min(streak_ + 1, kStreak) : 1;
    leader_cpu_ = work.caller_cpu;
  }
  if (answers.count != 0) {
    haste_ = came_soon_ && !answers.waited ? std::min(haste_ + 1, kMaxHaste)
                                           : haste_ - std::min(haste_, kQuickPerOther);
    hurried_ = hurried_ ? haste_ != 0 : haste_ == kMaxHaste;
    since_wait_ = answers.waited ? 0 : std::min(since_wait_ + 1, kStreak);
    answered_ns_ = awake_since_ns_ = now_ns;
    both_busy = hurried_;
  }
  // It was woken for a ring that is filling.
  const bool filling =
      work.calls == 0 && !work.calls_left &&
      (work.written_bytes >= shm::kRingBytes / 16 || work.predictions >= kManyPredictions);
  if (filling) streak_ = 0;
  both_busy |= filling;
  if (pinned_cpu_ >= 0 && (both_busy || now_ns - awake_since_ns_ > kMaxPinnedWorkNs)) {
    Unpin(both_busy);
  }
}

// A wait for the drive is shorter where it interrupts, but not by what a sleeping poller takes to
// wake there. A quick call or two between such waits do not repay a move.
int32_t Follower::Place() const {
  if (since_wait_ == kStreak || !came_soon_ || !Has(far_, leader_cpu_)) return leader_cpu_;
  for (int32_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (Has(allowed_, cpu) && !Has(far_, cpu)) return cpu;
  }
  return leader_cpu_;
}

void Follower::Follow() {
  if (has_leader() && pinned_cpu_ == Place()) return;
  if (pinned_cpu_ >= 0) Unpin(false);
  if (has_leader() && sched_getaffinity(0, sizeof(allowed_), &allowed_) == 0) Pin(Place());
}

void Follower::Pin(int32_t cpu) {
  if (!Has(allowed_, cpu) || CPU_COUNT(&allowed_) == 1) {
    streak_ = 0;
    return;
  }
  const cpu_set_t one = Only(cpu);
  if (SetProcessors(one)) pinned_cpu_ = cpu;
}

void Follower::Unpin(bool move_away) {
  const cpu_set_t pinned = Only(std::exchange(pinned_cpu_, -1));
  cpu_set_t set;
  // An operator may have chosen others meanwhile.
  if (sched_getaffinity(0, sizeof(set), &set) != 0 || !CPU_EQUAL(&set, &pinned)) return;
  CPU_XOR(&set, &allowed_, &pinned);
  if (move_away) SetProcessors(set);
  SetProcessors(allowed_);
}

}  // namespace evfs::engine
