#include "evfs/engine/locks.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "evfs/shm/consumer.h"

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

void Locks::Count(const Lock& lock, int change) {
  if (lock.description == 0 || lock.description >= shm::kMaxDescriptions) return;
  shm::Description& through = commons_.descriptions[lock.description];
  (lock.owner.kind == LockOwner::kProcess ? through.process_locks : through.own_locks) += change;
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
  // In this order, so that an engine which dies here leaves no count too low.
  for (const Lock& lock : kept) {
    if (lock.owner == wanted.owner) Count(lock, 1);
  }
  std::atomic_signal_fence(std::memory_order_release);
  for (const Lock& lock : locks) {
    if (lock.owner == wanted.owner) Count(lock, -1);
  }
  locks = std::move(kept);
  if (locks.empty()) by_node_.erase(KeyOf(node));
}

// Within a process, only threads that can all have their locks are woken. Other processes do not
// wait for their turn, since one that is stopped would never take it.
void Locks::WakeWaiters(shm::NodeId node) {
  std::vector<Wish> woken;
  wishes_.remove_if([&](const Wish& wish) {
    const auto is_rival = [&wish](const Wish& other) {
      return other.waiter.session == wish.waiter.session && Conflict(other.wanted, wish.wanted);
    };
    if (wish.node != node || FindConflict(node, wish.wanted) ||
        std::ranges::any_of(woken, is_rival)) {
      return false;
    }
    shm::RingLockBell(*wish.waiter.session, wish.waiter.thread);
    woken.push_back(wish);
    return true;
  });
}

Status Locks::TrySet(shm::NodeId node, const Lock& wanted) {
  const bool blocked = FindConflict(node, wanted).has_value();
  if (!blocked) {
    Replace(node, wanted);
  } else if (wanted.owner.kind == LockOwner::kFlock) {
    // flock() gives up the old lock before it asks for the new one.
    Replace(node, {wanted.owner, F_UNLCK, wanted.range});
  }
  WakeWaiters(node);
  return Status(blocked ? EAGAIN : 0);
}

bool Locks::WouldDeadlock(shm::NodeId node, Lock wanted, int64_t now_ns) const {
  const LockOwner asker = wanted.owner;
  for (size_t steps = 0; asker.kind == LockOwner::kProcess && steps <= wishes_.size(); ++steps) {
    const std::optional<Lock> holder = FindConflict(node, wanted);
    if (!holder || holder->owner.kind != LockOwner::kProcess) return false;
    if (holder->owner == asker) return true;
    // A wish that is not renewed is that of a thread which has jumped out of its wait.
    const auto next = std::ranges::find_if(wishes_, [&](const Wish& wish) {
      return wish.wanted.owner == holder->owner && now_ns - wish.asked_ns < 3 * shm::kLockRetryNs;
    });
    if (next == wishes_.end()) return false;
    node = next->node;
    wanted = next->wanted;
  }
  return false;
}

Status Locks::SetOrWish(shm::NodeId node, const Lock& wanted, Waiter waiter, int64_t now_ns) {
  wishes_.remove_if([waiter](const Wish& wish) { return wish.waiter == waiter; });
  if (TrySet(node, wanted).ok()) return {};
  if (WouldDeadlock(node, wanted, now_ns)) return Status(EDEADLK);
  wishes_.push_back({node, wanted, waiter, now_ns});
  return Status(EAGAIN);
}

void Locks::Cancel(shm::NodeId node, Waiter waiter) {
  wishes_.remove_if([waiter](const Wish& wish) { return wish.waiter == waiter; });
  WakeWaiters(node);
}

void Locks::CancelAll(const shm::SessionMemory& session) {
  wishes_.remove_if([&session](const Wish& wish) { return wish.waiter.session == &session; });
}

void Locks::Release(shm::NodeId node, uint32_t description) {
  for (const LockOwner::Kind kind : {LockOwner::kDescription, LockOwner::kFlock}) {
    Replace(node, {{kind, description}, F_UNLCK, {0, UINT64_MAX}});
  }
  WakeWaiters(node);
}

void Locks::Revoke(const std::function<bool(LockOwner)>& chosen) {
  for (auto it = by_node_.begin(); it != by_node_.end();) {
    auto& [key, locks] = *it;
    if (std::erase_if(locks, [&](const Lock& held) { return chosen(held.owner); }) != 0) {
      WakeWaiters(std::bit_cast<shm::NodeId>(key));
    }
    it = locks.empty() ? by_node_.erase(it) : std::next(it);
  }
}

}  // namespace evfs::engine
