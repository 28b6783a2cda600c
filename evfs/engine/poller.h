#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "evfs/engine/rounds.h"
#include "evfs/engine/session_rings.h"
#include "evfs/fs/upkeep_timer.h"
#include "evfs/fs/volume.h"

namespace evfs::engine {

// What a poller has to say of itself, for the status.
struct PollerReport {
  struct Events {
    uint64_t chained = 0;
    uint64_t waiting = 0;
  };

  Counters counters;
  DeviceTraffic traffic;
  int64_t busy_ns = 0;
  int64_t longest_turn_ns = 0;
  uint64_t cache_frames = 0;
  uint64_t used_frames = 0;
  uint64_t dirty_frames = 0;
  uint64_t mapped_pages = 0;
  // By the number of the session, with 0 for all that have ended.
  std::map<uint64_t, Events> events;
  // It has changes that it could not write yet, and is still trying.
  bool must_stay = false;
};

// Serves one shard of a volume from its rings of the attached programs. The first serves all other
// calls too. It knows nothing of sockets, time or sleep, so tests can step it by hand.
class Poller final : public fs::Clients {
 public:
  // What it needs of the first poller, and calls there.
  struct Hooks {
    // A ring of the session holds garbage.
    std::function<void(Session&)> on_broken;
    std::function<Task<>()> notice_deaths;
  };

  // These three are for the first poller, and all others for this one.
  Poller(const CallContext& context, fs::Shard& shard, Hooks hooks);
  PollerId poller() const { return shard_.owner; }
  void Announce(Session& session) { sessions_.Announce(session); }

  // Until this, the first poller has the shard, and this one only reads its messages.
  void Begin();
  // After this, it is not to be stepped any more.
  void End() { ended_ = true; }
  bool ended() const { return ended_; }

  // Takes what is in the rings, and starts on it. Follow it with RunScheduled().
  Rounds::Work Poll();
  // Starts the upkeep that is due. It belongs after every Poll().
  void Tick(int64_t now_ns);
  // By when Tick() is wanted.
  int64_t next_tick_ns() const;
  // Whether Poll() has work that no program will wake it for.
  bool owes_round() const { return !round_ended_.empty(); }
  // Whether it has any work left at all.
  bool wants_poll() const { return rounds_.has_leftovers() || owes_round(); }
  Rounds::Answers TakeAnswers() { return rounds_.TakeAnswers(); }
  void NoteBusy(int64_t duration_ns) { busy_ns_ += duration_ns; }
  void NoteTurn(int64_t duration_ns) { longest_turn_ns_ = std::max(longest_turn_ns_, duration_ns); }
  void NoteSleep() { ++sleeps_; }

  // Reads the session's rings no more.
  void Refuse(uint64_t session_number);
  // The session's references stop counting at once. Ends when all that was in its rings is served.
  Task<Status> Retire(uint64_t session_number);

  PollerReport Report(const Device* device);

  void ForEachHeld(const std::function<void(shm::NodeId, bool mapped)>& visit) override;
  void NoteWriteError(shm::NodeId node, int error) override;
  Task<> AwaitRound() override;
  Task<> NoticeDeaths() override;
  int PageTablesOf(uint64_t session) override;
  bool IsPinned(shm::NodeId node, Range range) override;
  Task<> RevokeAllowances() override;
  void RevokeSpares() override;

 private:
  template <typename Visit>
  void ForEachLiveReference(Visit visit);
  void Break(SessionRings& rings);
  void LeaveMappings(const SessionRings& rings);
  // Has the file take what the channel's thread has stored in a mapping, but not published.
  void AdoptStore(const shm::Channel& channel);
  void AdoptStalledStores(SessionRings& rings);

  fs::Shard& shard_;
  // Null but for the first.
  fs::Volume* const volume_;
  const Hooks hooks_;
  PollerSessions sessions_;
  Rounds rounds_;
  fs::UpkeepTimer mending_;
  uint64_t rounds_started_ = 0;
  uint64_t rounds_ended_ = 0;
  WaitQueue round_ended_;
  // Closed, but with events in flight.
  std::vector<std::pair<const SessionRings*, Completion<bool>*>> draining_;
  uint64_t departed_chained_writes_ = 0;
  int64_t busy_ns_ = 0;
  int64_t longest_turn_ns_ = 0;
  uint64_t sleeps_ = 0;
  bool begun_ = false;
  bool ended_ = false;
};

}  // namespace evfs::engine
