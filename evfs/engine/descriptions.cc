#include "evfs/engine/descriptions.h"

#include <algorithm>

namespace evfs::engine {

std::vector<bool> Descriptions::Mark(bool open_only) const {
  std::vector<bool> marked(end_);
  shm::StoreLoadFence();
  for (const Session& session : sessions_) {
    ForEachReference(session.shared, [&](const shm::Reference& reference) {
      const bool open = reference.node().inode != 0;
      const uint32_t description = reference.description;
      if (description < end_ && (open || !open_only)) marked[description] = true;
    });
  }
  return marked;
}

void Descriptions::Collect() {
  constexpr uint32_t kMinGrowth = 1024;
  const std::vector<bool> marked = Mark(false);
  for (uint32_t description = end_ - 1; description != 0; --description) {
    if (!marked[description]) unused_.push_back(description);
  }
  // At least half must come free, or else there is room to grow, so that the cost is spread.
  const uint32_t live = end_ - unused_.size();
  collect_at_ = std::min(2 * live + kMinGrowth, shm::kMaxDescriptions);
}

Status Descriptions::Assign(Session& session, uint32_t first_reference, uint64_t count) {
  if (count > shm::kMaxReferences || first_reference > shm::kMaxReferences - count)
    return Status(EINVAL);
  for (uint32_t index = first_reference; index < first_reference + count; ++index) {
    shm::Reference& reference = session.shared.references[index];
    if (reference.description != 0) continue;
    if (unused_.empty() && end_ >= collect_at_) Collect();
    if (unused_.empty()) {
      if (end_ == shm::kMaxDescriptions) return Status(ENFILE);
      unused_.push_back(end_++);
    }
    shm::Description& assigned = commons_.descriptions[unused_.back()];
    assigned.own_locks = 0;
    assigned.process_locks = 0;
    reference.description = unused_.back();
    unused_.pop_back();
  }
  return {};
}

}  // namespace evfs::engine
