#include "evfs/engine/locks.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "evfs/shm/consumer.h"

namespace evfs::engine {
namespace {

uint64_t KeyOf(shm::NodeId node) { return std::bit_cast<uint64_t>(node); }

}  // namespace

Locks::Locks(shm::Commons& commons)
    : commons_(commons),
      permits_(commons, [this](shm::NodeId node, const Lock& held) { Replace(node, held); }) {}

std::optional<Lock> Locks::Test(shm::NodeId node, const Lock& wanted) {
  if (wanted.type == F_UNLCK) return std::nullopt;
  permits_.Recall(node, [&wanted](const Lock& permit) { return Conflict(permit, wanted); });
  const std::optional<Lock> conflict = FindConflict(node, wanted);
  if (!conflict) return conflict;
  // It is shown merged with its neighbours.
  permits_.Recall(node,
                  [&conflict](const Lock& permit) { return permit.owner == conflict->owner; });
  return FindConflict(node, wanted);
}

bool Locks::KeepsAny(shm::NodeId node, LockOwner owner) const {
  const auto found = by_node_.find(KeyOf(node));
  return found != by_node_.end() &&
         std::ranges::find(found->second, owner, &Lock::owner) != found->second.end();
}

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
  (lock.owner.kind == LockKind::kProcess ? through.process_locks : through.own_locks) += change;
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

Status Locks::TrySet(shm::NodeId node, const Lock& wanted, shm::SessionMemory& session) {
  const bool unlocks = wanted.type == F_UNLCK;
  permits_.Recall(node, [&](const Lock& permit) {
    return permit.owner == wanted.owner ? Overlap(permit.range, wanted.range)
                                        : !unlocks && Conflict(permit, wanted);
  });
  const bool blocked = FindConflict(node, wanted).has_value();
  const auto is_rival = [&](const Wish& wish) {
    return wish.node == node && Conflict(wish.wanted, wanted);
  };
  const bool permitted = !blocked && !unlocks && std::ranges::none_of(wishes_, is_rival) &&
                         permits_.Grant(session.permits, node, wanted);
  if (!blocked && !permitted) {
    Replace(node, wanted);
  } else if (permitted || wanted.owner.kind == LockKind::kFlock) {
    // flock() gives up the old lock before it asks for the new one.
    Replace(node, {wanted.owner, F_UNLCK, wanted.range});
  }
  permits_.SetComplete(node, wanted.owner, !KeepsAny(node, wanted.owner));
  WakeWaiters(node);
  return Status(blocked ? EAGAIN : 0);
}

bool Locks::WouldDeadlock(shm::NodeId node, Lock wanted, int64_t now_ns) const {
  const LockOwner asker = wanted.owner;
  for (size_t steps = 0; asker.kind == LockKind::kProcess && steps <= wishes_.size(); ++steps) {
    const std::optional<Lock> holder = FindConflict(node, wanted);
    if (!holder || holder->owner.kind != LockKind::kProcess) return false;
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
  if (TrySet(node, wanted, *waiter.session).ok()) return {};
  if (WouldDeadlock(node, wanted, now_ns)) return Status(EDEADLK);
  wishes_.push_back({node, wanted, waiter, now_ns});
  return Status(EAGAIN);
}

void Locks::Cancel(shm::NodeId node, Waiter waiter) {
  wishes_.remove_if([waiter](const Wish& wish) { return wish.waiter == waiter; });
  WakeWaiters(node);
}

void Locks::EndSession(shm::SessionMemory& session) {
  permits_.RecallFrom(session.permits);
  wishes_.remove_if([&session](const Wish& wish) { return wish.waiter.session == &session; });
}

void Locks::Release(shm::NodeId node, uint32_t description) {
  for (const LockKind kind : {LockKind::kDescription, LockKind::kFlock}) {
    const LockOwner owner{kind, description};
    permits_.Recall(node, [owner](const Lock& permit) { return permit.owner == owner; });
    Replace(node, {owner, F_UNLCK, {0, UINT64_MAX}});
  }
  WakeWaiters(node);
}

void Locks::Revoke(const std::function<bool(LockOwner)>& chosen) {
  permits_.RecallEverywhere([&chosen](const Lock& permit) { return chosen(permit.owner); });
  for (auto it = by_node_.begin(); it != by_node_.end();) {
    auto& [key, locks] = *it;
    if (std::erase_if(locks, [&](const Lock& held) { return chosen(held.owner); }) != 0) {
      WakeWaiters(std::bit_cast<shm::NodeId>(key));
    }
    it = locks.empty() ? by_node_.erase(it) : std::next(it);
  }
}

}  // namespace evfs::engine
