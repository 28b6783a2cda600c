#include "evfs/shm/lock_permits.h"

namespace evfs::shm {
namespace {

// Gives whether the permits are enough to make the change.
bool Change(const PermitSet& set, PermitSet::Held wanted, uint64_t begin, uint64_t end,
            PermitSet::State& state) {
  for (uint32_t index = 0; index < PermitSet::kPermits; ++index) {
    const uint64_t its_begin = set.ranges[index].begin;
    const uint64_t its_end = set.ranges[index].end;
    if (set.strongest[index] == PermitSet::kNothing || its_end <= begin || end <= its_begin) {
      continue;
    }
    if (its_begin == begin && its_end == end) {
      state.Set(index, wanted);
      return wanted <= set.strongest[index];
    }
    const bool split =
        (its_begin < begin || end < its_end) && state.Get(index) != PermitSet::kNothing;
    if (wanted != PermitSet::kNothing || split) return false;
    state.Set(index, PermitSet::kNothing);
  }
  return wanted == PermitSet::kNothing && state.complete != 0;
}

}  // namespace

bool LockPermits::TrySet(NodeId node, LockKind kind, uint32_t description, uint32_t type,
                         uint64_t begin, uint64_t end) {
  const uint32_t owner = PermitSet::OwnerOf(kind, description);
  PermitSet& set = SetFor(node, owner);
  const uint32_t served = unlocks_served;
  if (served != unlocks_sent) return false;
  uint64_t seen = set.state.load();
  while (true) {
    auto state = std::bit_cast<PermitSet::State>(seen);
    if (state.usable == 0 || !set.IsFor(node, owner) ||
        !Change(set, PermitSet::HeldFor(type), begin, end, state)) {
      return false;
    }
    if (type != F_UNLCK) state.description = description;
    // The version shows that the ranges were those of this state.
    if (set.state.compare_exchange_weak(seen, std::bit_cast<uint64_t>(state))) return true;
  }
}

}  // namespace evfs::shm
