#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "evfs/fs/log/journal.h"
#include "evfs/fs/names/tree.h"
#include "evfs/fs/space/space.h"
#include "evfs/shm/commons.h"

namespace evfs::fs {

// Keeps true what programs rely on when they predict a change of a name: see shm/predictor.h. The
// gate is open only while there is room for all that can be predicted, and no directory is about to
// go. First poller only.
class PredictionGate {
 public:
  // All that it touches.
  struct Parts {
    shm::Commons& commons;
    const Tree& tree;
    const Journal& journal;
    const Space& space;
  };

  // Keeps it shut. One round later, all that was predicted with certainty is applied.
  class [[nodiscard]] Closure {
   public:
    explicit Closure(PredictionGate& gate) : gate_(gate) {
      ++gate.closures_;
      gate.Review();
    }
    Closure(const Closure&) = delete;
    ~Closure() {
      --gate_.closures_;
      gate_.Review();
    }

   private:
    PredictionGate& gate_;
  };

  // The same for one name, for a change that was not predicted.
  class [[nodiscard]] Seizure {
   public:
    Seizure(PredictionGate& gate, NodeId directory, std::string_view name);
    Seizure(const Seizure&) = delete;
    ~Seizure();

    // Whether that round is needed.
    bool contested() const { return contested_; }

   private:
    uint32_t& count() { return gate_.seizures_[&claim_ - gate_.parts_.commons.claims]; }

    PredictionGate& gate_;
    shm::NameClaim& claim_;
    const bool contested_;
  };

  explicit PredictionGate(const Parts& parts) : parts_(parts) {}

  bool open() const { return epoch().load(std::memory_order_relaxed) % 2 != 0; }
  // Opens or shuts it. Call it after anything that may have used up its room.
  void Review();
  // Whether one more change fits, whatever the gate has allowed.
  bool HasRoomForOne() const;

 private:
  std::atomic<uint32_t>& epoch() const { return parts_.tree.view().header().prediction_epoch; }
  bool HasRoomForAll() const;

  const Parts parts_;
  uint32_t closures_ = 0;
  // By claim.
  std::vector<uint32_t> seizures_ = std::vector<uint32_t>(shm::NameClaim::kCount);
};

}  // namespace evfs::fs
