#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "evfs/engine/activity_totals.h"
#include "evfs/engine/descriptions.h"
#include "evfs/engine/locks.h"
#include "evfs/engine/poller.h"
#include "evfs/engine/session.h"

namespace evfs::engine {

// The attached processes, with their locks and descriptions. A session's memory lasts until every
// poller has finished with it. First poller only.
class SessionTable {
 public:
  // If there is a `device`, direct I/O buffers are registered with it.
  SessionTable(fs::Volume& volume, const std::vector<std::unique_ptr<Poller>>& pollers,
               Device* device)
      : volume_(volume), pollers_(pollers), device_(device) {}

  // `lock_owner` is as in a Hello. The session lasts until it is given to Detach().
  Result<Session*> Attach(uint64_t lock_owner);
  // What is in its rings is still applied.
  void Detach(Session& session);
  // Ends once all that they had published is served.
  Task<> DetachAll();

  // For Poller::Hooks.
  void Break(Session& session);
  Task<> NoticeDeaths();

  // Called when a session's death could change an answer. It is to Detach() those that are dead.
  std::function<void()> find_dead_sessions;
  // Called when a session's ring turns out to hold garbage.
  std::function<void(Session&)> on_broken;

  const Sessions& attached() const { return sessions_; }
  uint64_t count_ever() const { return count_ever_; }
  const ActivityTotals& departed() const { return departed_; }
  Locks& locks() { return locks_; }
  Descriptions& descriptions() { return descriptions_; }

 private:
  Task<Status> End(Sessions::iterator session);
  void DropLocks(Session& session);
  void ReportCloses(const Session& session);

  fs::Volume& volume_;
  const std::vector<std::unique_ptr<Poller>>& pollers_;
  Device* const device_;
  Sessions sessions_;
  // Their references no longer count, but a poller may still use them.
  Sessions retired_;
  TaskGroup ending_;
  uint64_t count_ever_ = 0;
  uint64_t last_lock_owner_ = 0;
  ActivityTotals departed_;
  Descriptions descriptions_{sessions_, volume_.commons};
  Locks locks_{volume_.commons};
};

}  // namespace evfs::engine
