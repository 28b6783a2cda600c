#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "evfs/base/range_set.h"
#include "evfs/base/sync.h"
#include "evfs/shm/node.h"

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
};

// Advisory locks, as Linux has them. Owning poller only.
class Locks {
 public:
  // Names a wait, so that it can be cancelled.
  struct Caller {
    const void* channel = nullptr;
    uint32_t slot = 0;
  };

  // A lock of another owner that is in the way.
  std::optional<Lock> FindConflict(shm::NodeId node, const Lock& wanted) const;
  // EAGAIN on a conflict.
  Status TrySet(shm::NodeId node, const Lock& wanted);
  // EDEADLK if processes would wait for each other, and EINTR once it is cancelled.
  Task<Status> Set(shm::NodeId node, Lock wanted, Caller caller);

  void Cancel(const std::function<bool(Caller)>& chosen);
  void Release(shm::NodeId node, const std::function<bool(LockOwner)>& chosen);
  void ReleaseEverywhere(const std::function<bool(LockOwner)>& chosen);
  bool empty() const { return by_node_.empty(); }

 private:
  struct Waiter {
    shm::NodeId node;
    Lock wanted;
    Caller caller;
    Completion<Status> done;
  };

  bool WouldDeadlock(shm::NodeId node, Lock wanted) const;
  void Replace(shm::NodeId node, Lock wanted);
  void ServeWaiters(shm::NodeId node);

  std::map<uint64_t, std::vector<Lock>> by_node_;
  // Oldest first.
  std::list<Waiter*> waiters_;
};

}  // namespace evfs::engine
