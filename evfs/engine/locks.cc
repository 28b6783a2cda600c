#include "evfs/engine/locks.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

namespace evfs::engine {
namespace {

uint64_t KeyOf(shm::NodeId node) { return std::bit_cast<uint64_t>(node); }

bool Conflict(const Lock& held, const Lock& wanted) {
  return held.owner != wanted.owner &&
         (held.owner.kind == LockOwner::kFlock) == (wanted.owner.kind == LockOwner::kFlock) &&
         (held.type == F_WRLCK || wanted.type == F_WRLCK) && held.range.begin < wanted.range.end &&
         wanted.range.begin < held.range.end;
}

}  // namespace

std::optional<Lock> Locks::FindConflict(shm::NodeId node, const Lock& wanted) const {
  const auto found = by_node_.find(KeyOf(node));
  if (found == by_node_.end() || wanted.type == F_UNLCK) return std::nullopt;
  for (const Lock& held : found->second) {
    if (Conflict(held, wanted)) return held;
  }
  return std::nullopt;
}

// Cuts the range out of the owner's locks, and merges the new one with its neighbours.
void Locks::Replace(shm::NodeId node, Lock wanted) {
  std::vector<Lock>& locks = by_node_[KeyOf(node)];
  const Range range = wanted.range;
  std::vector<Lock> kept;
  for (const Lock& held : locks) {
    if (held.owner != wanted.owner || held.range.begin > range.end ||
        range.begin > held.range.end) {
      kept.push_back(held);
    } else if (held.type == wanted.type) {
      wanted.range = {std::min(wanted.range.begin, held.range.begin),
                      std::max(wanted.range.end, held.range.end)};
    } else {
      if (held.range.begin < range.begin) kept.emplace_back(held).range.end = range.begin;
      if (range.end < held.range.end) kept.emplace_back(held).range.begin = range.end;
    }
  }
  if (wanted.type != F_UNLCK) {
    const auto later = [&](const Lock& held) {
      return held.owner == wanted.owner && held.range.begin > wanted.range.begin;
    };
    kept.insert(std::ranges::find_if(kept, later), wanted);
  }
  locks = std::move(kept);
  if (locks.empty()) by_node_.erase(KeyOf(node));
}

void Locks::ServeWaiters(shm::NodeId node) {
  for (auto it = waiters_.begin(); it != waiters_.end();) {
    Waiter& waiter = **it;
    if (waiter.node != node || FindConflict(node, waiter.wanted)) {
      ++it;
      continue;
    }
    Replace(node, waiter.wanted);
    waiter.done.Set(Status());
    waiters_.erase(it);
    // That may have turned a write lock into a read lock, which lets earlier waiters in.
    it = waiters_.begin();
  }
}

Status Locks::TrySet(shm::NodeId node, const Lock& wanted) {
  const bool blocked = FindConflict(node, wanted).has_value();
  if (!blocked) {
    Replace(node, wanted);
  } else if (wanted.owner.kind == LockOwner::kFlock) {
    // flock() gives up the old lock before it asks for the new one.
    Replace(node, {wanted.owner, F_UNLCK, wanted.range});
  }
  ServeWaiters(node);
  return Status(blocked ? EAGAIN : 0);
}

bool Locks::WouldDeadlock(shm::NodeId node, Lock wanted) const {
  const LockOwner asker = wanted.owner;
  for (size_t steps = 0; asker.kind == LockOwner::kProcess && steps <= waiters_.size(); ++steps) {
    const std::optional<Lock> holder = FindConflict(node, wanted);
    if (!holder || holder->owner.kind != LockOwner::kProcess) return false;
    if (holder->owner == asker) return true;
    const auto next = std::ranges::find_if(
        waiters_, [&](const Waiter* waiter) { return waiter->wanted.owner == holder->owner; });
    if (next == waiters_.end()) return false;
    node = (*next)->node;
    wanted = (*next)->wanted;
  }
  return false;
}

Task<Status> Locks::Set(shm::NodeId node, Lock wanted, Caller caller) {
  if (TrySet(node, wanted).ok()) co_return Status();
  if (WouldDeadlock(node, wanted)) co_return Status(EDEADLK);
  Waiter waiter{node, wanted, caller, {}};
  waiters_.push_back(&waiter);
  co_return co_await waiter.done;
}

void Locks::Cancel(const std::function<bool(Caller)>& chosen) {
  waiters_.remove_if([&](Waiter* waiter) {
    if (!chosen(waiter->caller)) return false;
    waiter->done.Set(Status(EINTR));
    return true;
  });
}

void Locks::Release(shm::NodeId node, const std::function<bool(LockOwner)>& chosen) {
  const auto found = by_node_.find(KeyOf(node));
  if (found == by_node_.end()) return;
  if (std::erase_if(found->second, [&](const Lock& held) { return chosen(held.owner); }) == 0)
    return;
  if (found->second.empty()) by_node_.erase(found);
  ServeWaiters(node);
}

void Locks::ReleaseEverywhere(const std::function<bool(LockOwner)>& chosen) {
  std::vector<shm::NodeId> nodes;
  nodes.reserve(by_node_.size());
  for (const auto& [key, locks] : by_node_) nodes.push_back(std::bit_cast<shm::NodeId>(key));
  for (const shm::NodeId node : nodes) Release(node, chosen);
}

}  // namespace evfs::engine
