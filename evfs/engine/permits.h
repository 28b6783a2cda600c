#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "evfs/engine/lock.h"
#include "evfs/shm/commons.h"

namespace evfs::engine {

// The engine's record of the permits that it has granted: see shm/lock_permits.h. Of what a program
// has stored, it believes only that a lock is held, or weaker than its permit. An owner's permits
// on a file are all in one session. First poller only.
class Permits {
 public:
  // Takes over a lock that was held under a permit.
  using Keep = std::function<void(shm::NodeId, const Lock&)>;
  // It is shown each permit as the strongest lock that it allows.
  using Choose = std::function<bool(const Lock&)>;

  Permits(shm::Commons& commons, Keep keep) : commons_(commons), keep_(std::move(keep)) {}

  // Gives the session a permit under which it holds `lock`. Nothing may stand in the way of that,
  // and the owner must have no other lock or permit in its range. False if there is no room.
  bool Grant(shm::LockPermits& session, shm::NodeId node, const Lock& lock);
  // Says whether the owner has no lock on the file but under permits.
  void SetComplete(shm::NodeId node, LockOwner owner, bool complete);

  void Recall(shm::NodeId node, const Choose& chosen);
  void RecallEverywhere(const Choose& chosen);
  void RecallFrom(shm::LockPermits& session);
  bool empty() const { return sets_.empty(); }

 private:
  using State = shm::PermitSet::State;

  struct Set {
    shm::PermitSet* shared = nullptr;
    LockOwner owner;
    bool complete = false;
    std::array<std::optional<Lock>, shm::PermitSet::kPermits> permits = {};
  };
  // By node.
  using Sets = std::multimap<uint64_t, Set>;

  static State Freeze(const Set& set);
  static void Thaw(const Set& set, State state);
  Sets::iterator Find(shm::NodeId node, LockOwner owner);
  // Gives the next set.
  Sets::iterator RecallIn(Sets::iterator entry, const Choose& chosen);
  void Count(LockOwner owner, int change);

  shm::Commons& commons_;
  const Keep keep_;
  Sets sets_;
  std::unordered_map<const shm::PermitSet*, Sets::iterator> by_place_;
};

}  // namespace evfs::engine
