#pragma once

#include <sched.h>

#include <cstdint>

#include "evfs/engine/rounds.h"

namespace evfs::engine {

// Chooses a poller's processor. A thread that makes a call now and then, or that waits for the
// journal, has no use for its own meanwhile, and waking the poller there takes half as long as on
// an idle one. So the poller sleeps pinned to it. It leaves once both have work to do, and for
// a thread that keeps it waiting for the drive it spins where the drive's interrupt comes. It never
// goes beyond the processors that it has been given. That poller only.
class Follower {
 public:
  // `far` is as in shm::ViewHeader, and must outlive it.
  explicit Follower(const cpu_set_t& far) : far_(far), any_far_(CPU_COUNT(&far) != 0) {}

  // After each round.
  void Note(const Rounds::Work& work, const Rounds::Answers& answers, int64_t now_ns);
  // Whether it would sleep on its caller's processor.
  bool has_leader() const { return streak_ >= kStreak && !hurried_; }
  // Whether that caller is on this processor, and likely to call again at once.
  bool takes_turns() const { return has_leader() && came_soon_ && pinned_cpu_ == leader_cpu_; }
  // Before each sleep.
  void Follow();
  void NoteWake(int64_t now_ns) { awake_since_ns_ = now_ns; }

 private:
  // Calls in a row from one thread. With several callers, the kernel chooses better.
  static constexpr uint32_t kStreak = 3;
  // The same for callers that never pause, who often make a few in a row.
  static constexpr uint32_t kLongStreak = 16;

  bool has_busy_leader() const { return any_far_ && hurried_ && streak_ == kLongStreak; }
  void Pin(int32_t cpu);
  void PinNearDrive();
  void Unpin(bool move_away);

  const cpu_set_t& far_;
  const bool any_far_;
  const void* leader_ = nullptr;
  int32_t leader_cpu_ = -1;
  uint32_t streak_ = 0;
  // It rises with quick calls and falls with others. At either end, `hurried_` changes.
  uint32_t haste_ = 0;
  bool hurried_ = false;
  // While hurried: the latest answer was to a call with kCallBlocks.
  bool was_blocked_ = false;
  int64_t answered_ns_ = 0;
  // The latest call came soon after the answer to the one before.
  bool came_soon_ = false;
  // Or since its latest answer.
  int64_t awake_since_ns_ = 0;
  // -1 while it may run on all of `allowed_`.
  int32_t pinned_cpu_ = -1;
  cpu_set_t allowed_{};
};

}  // namespace evfs::engine
