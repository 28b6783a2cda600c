// The engine's own record of an attached process. First poller only.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <optional>

#include "evfs/base/region.h"
#include "evfs/bdev/device.h"
#include "evfs/shm/session.h"

namespace evfs::engine {

template <typename Visit>
void ForEachReference(const shm::SessionMemory& shared, Visit visit) {
  const uint32_t count = std::min(shared.reference_count.load(), shm::kMaxReferences);
  for (uint32_t index = 0; index < count; ++index) visit(shared.references[index]);
}

struct Session {
  Session(Region memory, uint64_t serial_number, uint64_t owner)
      : region(std::move(memory)),
        shared(*static_cast<shm::SessionMemory*>(region.base())),
        number(serial_number),
        lock_owner(owner) {}

  Region region;
  shm::SessionMemory& shared;
  std::optional<RegisteredMemory> registered;
  // From 1.
  const uint64_t number;
  const uint64_t lock_owner;
  // The process's /proc/self/pagemap, if it has sent that. Any poller may read the number.
  UniqueFd page_tables;
  std::atomic<int> page_tables_fd = -1;
  // The process is gone, and its rings get their last rounds.
  bool detached = false;
};

// Oldest first, which is the order in which references must be read.
using Sessions = std::list<Session>;

}  // namespace evfs::engine
