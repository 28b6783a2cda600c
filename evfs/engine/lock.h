#pragma once

#include <fcntl.h>

#include <cstdint>

#include "evfs/base/range_set.h"
#include "evfs/shm/lock_permits.h"

namespace evfs::engine {

using shm::LockKind;

struct LockOwner {
  LockKind kind = LockKind::kProcess;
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

inline bool Conflict(const Lock& held, const Lock& wanted) {
  return held.owner != wanted.owner &&
         (held.owner.kind == LockKind::kFlock) == (wanted.owner.kind == LockKind::kFlock) &&
         (held.type == F_WRLCK || wanted.type == F_WRLCK) && Overlap(held.range, wanted.range);
}

}  // namespace evfs::engine
