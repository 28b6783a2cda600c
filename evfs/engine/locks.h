#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/base/result.h"
#include "evfs/shm/commons.h"
#include "evfs/shm/node.h"
#include "evfs/shm/session.h"

namespace evfs::engine {

struct LockOwner {
  // The first two conflict with each other; flock() locks only with their own kind.
  enum Kind : uint8_t { kProcess, kDescription, kFlock };

  Kind kind = kProcess;
  // A session's lock owner, or the number of a description.
  uint64_t id = 0;

  friend bool operator==(LockOwner, LockOwner) = default;
};

struct Lock {
  LockOwner owner;
  // F_RDLCK, F_WRLCK or F_UNLCK.
  uint32_t type = 0;
  // To infinity if it ends at UINT64_MAX.
  Range range;
  int32_t pid = 0;
  // The one that it was taken through, or 0.
  uint32_t description = 0;
};

// Advisory locks, as Linux has them. No call waits here: a thread leaves a wish, sleeps on a bell
// in its session, and asks again when that rings. So a waiter holds no channel, and no lock is
// granted to one that has stopped waiting. First poller only.
class Locks {
 public:
  struct Waiter {
    shm::SessionMemory* session = nullptr;
    uint32_t thread = 0;

    friend bool operator==(Waiter, Waiter) = default;
  };

  // It keeps the counts of locks in the commons' descriptions.
  explicit Locks(shm::Commons& commons) : commons_(commons) {}

  // A lock of another owner that is in the way.
  std::optional<Lock> FindConflict(shm::NodeId node, const Lock& wanted) const;
  // EAGAIN on a conflict.
  Status TrySet(shm::NodeId node, const Lock& wanted);
  // The same, and a conflict leaves a wish. EDEADLK if processes would wait for each other.
  Status SetOrWish(shm::NodeId node, const Lock& wanted, Waiter waiter, int64_t now_ns);

  // The thread waits no longer. If its bell had rung, the turn passes on.
  void Cancel(shm::NodeId node, Waiter waiter);
  void CancelAll(const shm::SessionMemory& session);
  // For a description that has been closed.
  void Release(shm::NodeId node, uint32_t description);
  // For owners that were cut off. Their counts stay, since they may not know.
  void Revoke(const std::function<bool(LockOwner)>& chosen);
  bool empty() const { return by_node_.empty(); }

 private:
  struct Wish {
    shm::NodeId node;
    Lock wanted;
    Waiter waiter;
    int64_t asked_ns = 0;
  };

  bool WouldDeadlock(shm::NodeId node, Lock wanted, int64_t now_ns) const;
  void Count(const Lock& lock, int change);
  void Replace(shm::NodeId node, Lock wanted);
  void WakeWaiters(shm::NodeId node);

  shm::Commons& commons_;
  std::map<uint64_t, std::vector<Lock>> by_node_;
  // Oldest first.
  std::list<Wish> wishes_;
};

}  // namespace evfs::engine
