#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/engine/permits.h"
#include "evfs/shm/commons.h"
#include "evfs/shm/node.h"
#include "evfs/shm/session.h"

namespace evfs::engine {

// Advisory locks, as Linux has them. No call waits here: a thread leaves a wish, sleeps on a bell
// in its session, and asks again when that rings. So a waiter holds no channel, and no lock is
// granted to one that has stopped waiting. A lock that nobody else wants is held under a permit,
// and the rest are kept here. First poller only.
class Locks {
 public:
  struct Waiter {
    shm::SessionMemory* session = nullptr;
    uint32_t thread = 0;

    friend bool operator==(Waiter, Waiter) = default;
  };

  // It keeps the counts of locks in the commons' descriptions.
  explicit Locks(shm::Commons& commons);

  // A lock of another owner that is in the way.
  std::optional<Lock> Test(shm::NodeId node, const Lock& wanted);
  // EAGAIN on a conflict.
  Status TrySet(shm::NodeId node, const Lock& wanted, shm::SessionMemory& session);
  // The same, and a conflict leaves a wish. EDEADLK if processes would wait for each other.
  Status SetOrWish(shm::NodeId node, const Lock& wanted, Waiter waiter, int64_t now_ns);

  // The thread waits no longer. If its bell had rung, the turn passes on.
  void Cancel(shm::NodeId node, Waiter waiter);
  // Drops its wishes, and keeps the locks that it holds under permits.
  void EndSession(shm::SessionMemory& session);
  // For a description that has been closed.
  void Release(shm::NodeId node, uint32_t description);
  // For owners that were cut off. Their counts stay, since they may not know.
  void Revoke(const std::function<bool(LockOwner)>& chosen);
  bool empty() const { return by_node_.empty() && permits_.empty(); }

 private:
  struct Wish {
    shm::NodeId node;
    Lock wanted;
    Waiter waiter;
    int64_t asked_ns = 0;
  };

  // Permits that are in its way must have been recalled, as they are for every wish.
  std::optional<Lock> FindConflict(shm::NodeId node, const Lock& wanted) const;
  bool KeepsAny(shm::NodeId node, LockOwner owner) const;
  bool WouldDeadlock(shm::NodeId node, Lock wanted, int64_t now_ns) const;
  void Count(const Lock& lock, int change);
  void Replace(shm::NodeId node, Lock wanted);
  void WakeWaiters(shm::NodeId node);

  shm::Commons& commons_;
  std::map<uint64_t, std::vector<Lock>> by_node_;
  // Oldest first.
  std::list<Wish> wishes_;
  Permits permits_;
};

}  // namespace evfs::engine
