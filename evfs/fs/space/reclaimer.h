#pragma once

#include <unordered_set>
#include <vector>

#include "evfs/cache/page_cache.h"
#include "evfs/fs/clients.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/log/journal.h"
#include "evfs/fs/log/metadata.h"
#include "evfs/fs/names/tree.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/placement.h"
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
// freed only once no program holds it and none of its I/O is in flight. Owning poller only.
class Reclaimer {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    const CurrentClients& clients;
    Tree& tree;
    FileTable& files;
    Layouts& layouts;
    Packs& packs;
    Journal& journal;
    Space& space;
    Metadata& metadata;
    ReleaseQueue& releases;
    Placement& placement;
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
  // Enough to pay for a look at all that programs hold.
  bool has_many_new_orphans() const { return orphans_.size() > 2 * held_orphans_ + kReapBatch; }

  // Frees the orphans that nobody holds. One with I/O in flight is only doomed.
  void ReapOrphans();
  // Takes back all that can be: allowances, orphans, what waits for a commit, and slack in blobs.
  Task<Status> Reclaim();

  // Sets space aside for the pages [first, end), or gives ENOSPC. Hold the chain.
  Task<Status> Back(File& file, uint32_t first, uint32_t end);
  // Waits until a change may be put in the journal, which must follow without a suspension.
  Task<Status> AdmitChange(Growth growth, size_t text_bytes = 0);
  // statfs().
  Task<shm::VolumeUsage> MeasureUsage();

 private:
  static constexpr size_t kReapBatch = 256;

  bool Reap(uint32_t number);
  Task<> ReapOrphansFully();
  bool HasRoomFor(Growth growth, size_t text_bytes);

  const Parts parts_;
  std::vector<NodeId> orphans_;
  std::unordered_set<uint32_t> linkable_;
  // How many orphans were still held when they were last looked at.
  size_t held_orphans_ = 0;
  Mutex reclaiming_;
};

}  // namespace evfs::fs
