#pragma once

#include <cstdint>
#include <functional>

#include "evfs/engine/activity_totals.h"
#include "evfs/engine/descriptions.h"
#include "evfs/engine/locks.h"
#include "evfs/engine/rounds.h"
#include "evfs/engine/session.h"
#include "evfs/fs/volume.h"

namespace evfs::engine {

// Serves a volume to attached programs through shared memory. It knows nothing of sockets, time or
// sleep, so tests can step it by hand. It belongs to the thread that makes it.
class Poller final : public fs::Clients {
 public:
  explicit Poller(fs::Volume& volume);
  ~Poller() override;

  // `lock_owner` is as in a Hello. The session lasts until it is given to Detach().
  Result<Session*> Attach(uint64_t lock_owner);
  // What is in its rings is still applied.
  void Detach(Session& session);
  size_t session_count() const { return sessions_.size(); }
  // For the status.
  const Sessions& sessions() const { return sessions_; }
  uint64_t sessions_ever() const { return sessions_ever_; }
  const ActivityTotals& departed() const { return departed_; }

  // Takes what is in the rings, and starts on it. Follow it with RunScheduled().
  Rounds::Work Poll();
  // Whether Poll() has work that no program will wake it for.
  bool owes_round() const { return !round_ended_.empty() || detaching_; }
  // Whether it has any work left at all.
  bool wants_poll() const { return rounds_.has_leftovers() || owes_round(); }
  bool TakeAnsweredAfar() { return rounds_.TakeAnsweredAfar(); }

  // Serves all that was published, gives EIO from then on, and detaches every session. Keep polling
  // until it ends; then the volume may be unmounted.
  Task<> Stop();

  // Called when a session's death could change an answer. It is to Detach() those that are dead.
  std::function<void()> find_dead_sessions;
  // Called when a session's ring turns out to hold garbage.
  std::function<void(Session&)> on_broken;
  // If set, direct I/O buffers are registered with it.
  Device* device = nullptr;
  // If set, the engine's other pollers share the copying of writes.
  CopyCrew* crew = nullptr;

  fs::Volume& volume() { return volume_; }
  Locks& locks() { return locks_; }

  void ForEachHeld(const std::function<void(shm::NodeId, bool mapped)>& visit) override;
  void NoteWriteError(shm::NodeId node, int error) override;
  Task<> AwaitRound() override;
  Task<> RevokeAllowances() override;

 private:
  Task<> NoticeDeaths();
  void Retire(Sessions::iterator session);

  fs::Volume& volume_;
  shm::Life life_;
  Sessions sessions_;
  // Detached, but with events in flight.
  Sessions retired_;
  uint64_t sessions_ever_ = 0;
  ActivityTotals departed_;
  Descriptions descriptions_{sessions_, volume_.commons};
  Locks locks_{volume_.commons};
  Rounds rounds_;
  uint64_t last_lock_owner_ = 0;
  uint64_t rounds_started_ = 0;
  uint64_t rounds_ended_ = 0;
  WaitQueue round_ended_;
  bool detaching_ = false;
};

}  // namespace evfs::engine
