#pragma once

#include <cstdint>
#include <utility>

#include "evfs/base/sync.h"

namespace evfs::fs {

// What of one file is on its way between the device and memory, apart from write-back, which holds
// the file's `flush`. No page is filled during a direct write or a move, and none is cut or moved
// during any transfer.
class TransferGate {
 public:
  enum Kind : uint8_t {
    // A fill of the cache, or a direct read.
    kRead,
    kDirectWrite,
    // Clusters are copied to other slots. It keeps new reads out, and must then await the old ones.
    kMove,
  };
  enum Condition : uint8_t { kNoDirectWrites, kNoTransfers, kMayFill };

  class [[nodiscard]] Pass {
   public:
    Pass(const Pass&) = delete;
    ~Pass() {
      --gate_.counts_[kind_];
      gate_.ended_.WakeAll();
    }

   private:
    friend TransferGate;
    Pass(TransferGate& gate, Kind kind) : gate_(gate), kind_(kind) { ++gate.counts_[kind]; }

    TransferGate& gate_;
    Kind kind_;
  };

  Pass Enter(Kind kind) { return {*this, kind}; }

  uint32_t transfers() const { return counts_[kRead] + counts_[kDirectWrite]; }
  bool moving() const { return counts_[kMove] != 0; }
  bool may_fill() const { return counts_[kDirectWrite] == 0 && !moving(); }

  // The condition holds until the caller next suspends.
  Task<> Await(Condition condition) {
    while (!Holds(condition)) co_await ended_.Wait();
  }
  // For one who waits for a page that is being filled, or for the right to fill it.
  [[nodiscard]] WaitQueue::Waiter AwaitAnyEnd() { return ended_.Wait(); }

 private:
  bool Holds(Condition condition) const {
    if (condition == kMayFill) return may_fill();
    return (condition == kNoTransfers ? transfers() : counts_[kDirectWrite]) == 0;
  }

  uint32_t counts_[3] = {};
  WaitQueue ended_;
};

}  // namespace evfs::fs
