#pragma once

#include <sched.h>

#include <cstdint>

#include "evfs/engine/rounds.h"

namespace evfs::engine {

// Chooses a poller's processor. A thread that makes a call now and then, or that waits for the
// device, has no use for its own meanwhile, and reaching the poller there takes half as long as on
// an idle one. So the poller pins itself to it, and leaves once both have work to do. It never goes
// beyond the processors that it has been given. That poller only.
class Follower {
 public:
  // `far` are the processors that the drive does not interrupt.
  explicit Follower(const cpu_set_t& far) : far_(far) {}

  // After each round.
  void Note(const Rounds::Work& work, const Rounds::Answers& answers, int64_t now_ns);
  // Whether it would sleep on its caller's processor, or for that caller on the drive's.
  bool has_leader() const { return streak_ >= kStreak && !hurried_; }
  // Whether it is where it belongs, and that caller is likely to call again at once.
  bool takes_turns() const { return has_leader() && came_soon_ && pinned_cpu_ == Place(); }
  // Before each sleep.
  void Follow();
  void NoteWake(int64_t now_ns) { awake_since_ns_ = now_ns; }

 private:
  // Calls in a row from one thread. With several callers, the kernel chooses better.
  static constexpr uint32_t kStreak = 3;

  int32_t Place() const;
  void Pin(int32_t cpu);
  void Unpin(bool move_away);

  const cpu_set_t& far_;
  const void* leader_ = nullptr;
  int32_t leader_cpu_ = -1;
  uint32_t streak_ = 0;
  // It rises with quick calls and falls with others. At either end, `hurried_` changes.
  uint32_t haste_ = 0;
  bool hurried_ = false;
  int64_t answered_ns_ = 0;
  // The latest call came soon after the answer to the one before.
  bool came_soon_ = false;
  // Answers since the last that waited for the drive.
  uint32_t since_wait_ = kStreak;
  // Or since its latest answer.
  int64_t awake_since_ns_ = 0;
  // -1 while it may run on all of `allowed_`.
  int32_t pinned_cpu_ = -1;
  cpu_set_t allowed_{};
};

}  // namespace evfs::engine
