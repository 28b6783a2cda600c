#pragma once

#include <unordered_set>
#include <vector>

#include "evfs/fs/clients.h"
#include "evfs/fs/log/journal.h"
#include "evfs/fs/log/metadata.h"
#include "evfs/fs/names/prediction_gate.h"
#include "evfs/fs/names/tree.h"
#include "evfs/fs/names/watches.h"
#include "evfs/fs/shard_service.h"
#include "evfs/fs/space/allocator.h"
#include "evfs/fs/space/compactor.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/release_queue.h"
#include "evfs/fs/space/space.h"
#include "evfs/shm/descriptor.h"

namespace evfs::fs {

// How much a change adds to the metadata.
enum class Growth : uint8_t {
  // It works on a full volume.
  kNone,
  // It may use the reserve, as a rename does.
  kSlight,
  kName,
  kNameAndInode,
};

// Gets space back, and makes sure that there is some. An inode that has no name, an *orphan*, is
// freed only once no program holds it and its shard has let go of it. First poller only.
class Reclaimer {
 public:
  // All that it touches.
  struct Parts {
    const CurrentClients& clients;
    Tree& tree;
    Packs& packs;
    Journal& journal;
    Space& space;
    Metadata& metadata;
    Allocator& allocator;
    ReleaseQueue& releases;
    Compactor& compactor;
    PredictionGate& gate;
    Watches& watches;
    const ShardServices& shards;
  };

  explicit Reclaimer(const Parts& parts) : parts_(parts) {}

  // The inode may have lost its last name.
  void NoteIfOrphan(uint32_t number) {
    if (parts_.tree.inode(number).links == 0) orphans_.push_back(parts_.tree.IdOf(number));
  }
  // A file that was made without a name is the only orphan that may get one.
  void NoteUnnamed(NodeId node) {
    orphans_.push_back(node);
    linkable_.insert(node.inode);
  }
  bool IsUnnamed(uint32_t number) const { return linkable_.contains(number); }
  // Gives whether it had been such a file.
  bool NoteNamed(uint32_t number) { return linkable_.erase(number) != 0; }
  // A spare file has no name either, but is no orphan until NoteIfOrphan().
  void CountSpares(int change) { spares_ += change; }
  // As users see them.
  uint32_t file_count() const { return parts_.tree.count() - spares_; }
  // Enough to pay for a look at all that programs hold.
  bool has_many_new_orphans() const { return orphans_.size() > 2 * held_orphans_ + kReapBatch; }

  // Frees the orphans that nobody holds. It hands a regular file to its shard, which calls
  // FinishFree() with what the file had.
  void ReapOrphans();
  void FinishFree(uint32_t number, std::vector<uint32_t> blocks, std::optional<Layout::Blob> blob);
  // Takes back what needs no copying: quotas, spares, orphans, what waits for a commit, and the
  // ends of blobs. Then it compacts, until there is `enough` or nothing more to get.
  Task<Status> Reclaim(const std::function<bool()>& enough);

  // Space::TryTake(), after reclaiming if need be.
  Task<Status> Take(uint64_t pages, Space::Claim claim);
  // Space::RefillQuota(), unless that would undo a Reclaim().
  Space::Refill RefillQuota(uint64_t spare_pages) {
    return parts_.allocator.stopped() ? Space::Refill() : parts_.space.RefillQuota(spare_pages);
  }
  // Waits until a change may be put in the journal, which must follow without a suspension.
  Task<Status> AdmitChange(Growth growth, size_t text_bytes = 0);
  // statfs().
  Task<shm::VolumeUsage> MeasureUsage();

 private:
  static constexpr size_t kReapBatch = 256;

  Task<Status> ReapOrphansFully();
  Task<Status> TakeBackUnused();
  bool HasRoomFor(Growth growth, size_t text_bytes);

  const Parts parts_;
  std::vector<NodeId> orphans_;
  std::unordered_set<uint32_t> linkable_;
  // How many orphans were still held when they were last looked at.
  size_t held_orphans_ = 0;
  uint32_t spares_ = 0;
};

}  // namespace evfs::fs
