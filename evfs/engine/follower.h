#pragma once

#include <sched.h>

#include <cstdint>

#include "evfs/engine/rounds.h"

namespace evfs::engine {

// Chooses a poller's processor. A thread that makes a call now and then, or that waits for a flush,
// has no use for its own meanwhile, and waking the poller there takes half as long as on an idle
// one. So the poller sleeps pinned to it. It leaves once both have work to do. It never goes beyond
// the processors that it has been given. That poller only.
class Follower {
 public:
  // After each round.
  void Note(const Rounds::Work& work, const Rounds::Answers& answers, int64_t now_ns);
  // Whether it would sleep on its caller's processor.
  bool has_leader() const { return streak_ >= kStreak; }
  // Before each sleep.
  void Follow();

 private:
  // Calls in a row from one processor. With callers on several, the kernel chooses better.
  static constexpr uint32_t kStreak = 3;

  void Unpin(bool move_away);

  int32_t leader_cpu_ = -1;
  uint32_t streak_ = 0;
  // In a row.
  uint32_t quick_calls_ = 0;
  int64_t answered_ns_ = 0;
  // 0 until its first round after a sleep.
  int64_t awake_since_ns_ = 0;
  // -1 while it may run on all of `allowed_`.
  int32_t pinned_cpu_ = -1;
  cpu_set_t allowed_{};
};

}  // namespace evfs::engine
