// Taking and dropping a lock without the engine.
//
// With a lock, the engine may grant a *permit* for its range, which stands in the way of others as
// that lock would. The process then takes and drops the lock by one compare-and-swap. Whenever
// anything else concerns the range, the engine recalls the permit, and keeps the lock if it is
// held.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <bit>
#include <cstdint>

#include "evfs/base/cpu.h"
#include "evfs/shm/cell.h"
#include "evfs/shm/node.h"

namespace evfs::shm {

// The first two conflict with each other; flock() locks only with their own kind.
enum class LockKind : uint8_t { kProcess, kDescription, kFlock };

// The permits of one owner on one file.
struct alignas(kCacheLineBytes) PermitSet {
  static constexpr uint32_t kPermits = 8;
  enum Held : uint8_t { kNothing, kRead, kWrite };
  static constexpr Held HeldFor(uint32_t type) {
    return type == F_WRLCK ? kWrite : type == F_RDLCK ? kRead : kNothing;
  }

  // All that the process changes.
  struct State {
    Held Get(uint32_t index) const { return static_cast<Held>(held >> 2 * index & 3); }
    void Set(uint32_t index, Held type) { held = (held & ~(3U << 2 * index)) | type << 2 * index; }

    uint64_t held : 2 * kPermits;
    // The one through which a lock was last taken.
    uint64_t description : 20;
    // The owner has no lock on the file but these.
    uint64_t complete : 1;
    // 0 while the engine changes the rest of the set, which also changes `version`.
    uint64_t usable : 1;
    uint64_t version : 26;
  };

  // A process is one owner, whichever description it uses.
  static uint32_t OwnerOf(LockKind kind, uint32_t description) {
    return kind == LockKind::kProcess ? 0 : description << 2 | static_cast<uint32_t>(kind);
  }
  bool IsFor(NodeId file, uint32_t wanted_owner) const {
    return node == std::bit_cast<uint64_t>(file) && owner == wanted_owner;
  }
  // Sequentially consistent, so a lock orders memory as a mutex does.
  State Read() const { return std::bit_cast<State>(state.load()); }

  std::atomic<uint64_t> state;
  Cell<uint64_t> node;
  Cell<uint32_t> owner;
  // kNothing for a permit that is not in use.
  Cell<Held> strongest[kPermits];
  struct {
    Cell<uint64_t> begin;
    // UINT64_MAX for infinity.
    Cell<uint64_t> end;
  } ranges[kPermits];
};

// A session's. Any of its threads, signal handlers included.
struct LockPermits {
  static constexpr uint32_t kSets = 64;

  // It may be another's.
  PermitSet& SetFor(NodeId node, uint32_t owner) { return sets[(node.inode + 21 * owner) % kSets]; }

  // Takes a lock of `type` on [begin, end), or drops what is there. False if the engine must.
  bool TrySet(NodeId node, LockKind kind, uint32_t description, uint32_t type, uint64_t begin,
              uint64_t end);

  // No permit is used while an unlock that was not waited for is on its way, since that would
  // recall it later, and drop the lock.
  std::atomic<uint32_t> unlocks_sent;
  std::atomic<uint32_t> unlocks_served;
  PermitSet sets[kSets];
};

}  // namespace evfs::shm
