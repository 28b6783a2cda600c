#pragma once

#include <cstdint>

#include "evfs/base/sync.h"
#include "evfs/shm/node.h"

namespace evfs {

// The events of one file that cannot run yet, in the order they came. An event that has to wait
// (for a page, for room, for space) holds the chain, and later ones line up behind it. The file's
// poller only.
class EventChain {
 public:
  // Keeps the inode marked kInodeChained, so that programs ask the engine, for as long as a change
  // to the file is in the chain. Make one before waiting for a turn.
  class [[nodiscard]] PendingChange {
   public:
    explicit PendingChange(EventChain& chain) : chain_(chain) {
      if (chain_.changes_++ == 0) chain_.Mark(true);
    }
    PendingChange(const PendingChange&) = delete;
    ~PendingChange() {
      if (--chain_.changes_ == 0) chain_.Mark(false);
    }

   private:
    EventChain& chain_;
  };

  explicit EventChain(shm::Inode& inode) : inode_(inode) {}

  bool idle() const { return !turns_.locked(); }
  [[nodiscard]] Mutex::Locker Turn() { return turns_.Lock(); }
  // Ends once the events that are in the chain now are done.
  Task<> Drain() {
    if (!idle()) const Mutex::Guard turn = co_await Turn();
  }

 private:
  void Mark(bool chained) {
    const shm::Version::Change change(inode_.content_version);
    inode_.flags = chained ? inode_.flags | shm::kInodeChained : inode_.flags & ~shm::kInodeChained;
  }

  shm::Inode& inode_;
  Mutex turns_;
  uint32_t changes_ = 0;
};

}  // namespace evfs
