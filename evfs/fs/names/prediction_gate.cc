#include "evfs/fs/names/prediction_gate.h"

#include "evfs/shm/predictor.h"

namespace evfs::fs {
namespace {

// A round applies up to the limit, and as many more may be certain before the gate is reviewed.
constexpr uint64_t kMarginChanges = 2 * shm::kMaxPredictions;
// For their records in two checkpoints, and for each of those to start a cluster.
constexpr uint64_t kMarginClusters = 8;

}  // namespace

PredictionGate::Seizure::Seizure(PredictionGate& gate, NodeId directory, std::string_view name)
    : gate_(gate),
      claim_(gate.parts_.commons.claim(directory.inode, name)),
      contested_(claim_.Seize()) {
  ++count();
}

PredictionGate::Seizure::~Seizure() {
  if (--count() == 0) claim_.EndSeizure();
  gate_.Review();
}

bool PredictionGate::HasRoomForAll() const {
  const Tree& tree = parts_.tree;
  return parts_.journal.failure().ok() && !parts_.journal.crowded() &&
         tree.count() + kMarginChanges < tree.view().geometry().max_inodes &&
         tree.names().HasRoomForLongest(kMarginChanges) &&
         parts_.space.Fits({.clusters = kMarginClusters}, Space::Claim::kNew);
}

bool PredictionGate::HasRoomForOne() const {
  return parts_.tree.names().HasRoomForLongest(1) &&
         parts_.space.Fits({}, Space::Claim::kAllowance);
}

void PredictionGate::Review() {
  // Pairs with both reads of the epoch in Predictor::Predict().
  if (open() != (closures_ == 0 && HasRoomForAll()))
    epoch().fetch_add(1, std::memory_order_seq_cst);
}

}  // namespace evfs::fs
