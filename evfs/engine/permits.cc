#include "evfs/engine/permits.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace evfs::engine {
namespace {

using shm::PermitSet;

bool All(const Lock& /*permit*/) { return true; }

}  // namespace

Permits::State Permits::Freeze(const Set& set) {
  State usable{};
  usable.usable = 1;
  return std::bit_cast<State>(set.shared->state.fetch_and(~std::bit_cast<uint64_t>(usable)));
}

void Permits::Thaw(const Set& set, State state) {
  state.complete = set.complete;
  state.usable = 1;
  ++state.version;
  set.shared->state = std::bit_cast<uint64_t>(state);
}

// A child that shares the description cannot see its parent's permits, so they count as a lock.
void Permits::Count(LockOwner owner, int change) {
  if (owner.kind != LockKind::kProcess && owner.id < shm::kMaxDescriptions) {
    commons_.descriptions[owner.id].own_locks += change;
  }
}

Permits::Sets::iterator Permits::Find(shm::NodeId node, LockOwner owner) {
  const auto [begin, end] = sets_.equal_range(std::bit_cast<uint64_t>(node));
  const auto found =
      std::find_if(begin, end, [owner](const auto& entry) { return entry.second.owner == owner; });
  return found != end ? found : sets_.end();
}

Permits::Sets::iterator Permits::RecallIn(Sets::iterator entry, const Choose& chosen) {
  Set& set = entry->second;
  std::optional<State> state;
  for (uint32_t index = 0; index < PermitSet::kPermits; ++index) {
    std::optional<Lock>& permit = set.permits[index];
    if (!permit || !chosen(*permit)) continue;
    if (!state) state = Freeze(set);
    if (const PermitSet::Held held = state->Get(index); held != PermitSet::kNothing) {
      if (held == PermitSet::kRead) permit->type = F_RDLCK;
      if (set.owner.kind == LockKind::kProcess) permit->description = state->description;
      keep_(std::bit_cast<shm::NodeId>(entry->first), *permit);
      set.complete = false;
    }
    permit.reset();
    state->Set(index, PermitSet::kNothing);
    set.shared->strongest[index] = PermitSet::kNothing;
  }
  if (std::ranges::any_of(set.permits, &std::optional<Lock>::has_value)) {
    if (state) Thaw(set, *state);
    return std::next(entry);
  }
  set.shared->node = 0;
  Count(set.owner, -1);
  by_place_.erase(set.shared);
  return sets_.erase(entry);
}

bool Permits::Grant(shm::LockPermits& session, shm::NodeId node, const Lock& lock) {
  const uint32_t owner = PermitSet::OwnerOf(lock.owner.kind, lock.description);
  PermitSet& shared = session.SetFor(node, owner);
  auto entry = Find(node, lock.owner);
  const bool fresh = entry == sets_.end() || entry->second.shared != &shared;
  if (fresh) {
    if (entry != sets_.end()) RecallIn(entry, All);
    if (const auto other = by_place_.find(&shared); other != by_place_.end()) {
      RecallIn(other->second, All);
    }
    entry = sets_.emplace(std::bit_cast<uint64_t>(node), Set{&shared, lock.owner});
    by_place_[&shared] = entry;
    Count(lock.owner, 1);
  }
  Set& set = entry->second;
  State state = Freeze(set);
  if (fresh) {
    state.held = 0;
    shared.state = std::bit_cast<uint64_t>(state);
    shared.node = entry->first;
    shared.owner = owner;
  }
  // One that is not in use, or else one under which nothing is held.
  uint32_t index =
      std::ranges::find(set.permits, false, &std::optional<Lock>::has_value) - set.permits.begin();
  for (uint32_t idle = 0; index == PermitSet::kPermits && idle < PermitSet::kPermits; ++idle) {
    if (state.Get(idle) == PermitSet::kNothing) index = idle;
  }
  const bool room = index != PermitSet::kPermits;
  if (room) {
    set.permits[index] = lock;
    shared.ranges[index].begin = lock.range.begin;
    shared.ranges[index].end = lock.range.end;
    shared.strongest[index] = PermitSet::HeldFor(lock.type);
    state.Set(index, PermitSet::HeldFor(lock.type));
    state.description = lock.description;
  }
  Thaw(set, state);
  return room;
}

void Permits::SetComplete(shm::NodeId node, LockOwner owner, bool complete) {
  const auto entry = Find(node, owner);
  if (entry == sets_.end() || std::exchange(entry->second.complete, complete) == complete) return;
  Thaw(entry->second, Freeze(entry->second));
}

void Permits::Recall(shm::NodeId node, const Choose& chosen) {
  auto [entry, end] = sets_.equal_range(std::bit_cast<uint64_t>(node));
  while (entry != end) entry = RecallIn(entry, chosen);
}

void Permits::RecallEverywhere(const Choose& chosen) {
  for (auto entry = sets_.begin(); entry != sets_.end();) entry = RecallIn(entry, chosen);
}

void Permits::RecallFrom(shm::LockPermits& session) {
  for (const PermitSet& shared : session.sets) {
    const auto found = by_place_.find(&shared);
    if (found != by_place_.end()) RecallIn(found->second, All);
  }
}

}  // namespace evfs::engine
