// What the first poller asks of the shards, without knowing what they are made of.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "evfs/base/messages.h"
#include "evfs/shm/node.h"

namespace evfs::fs {

// The records that only a shard can give to a checkpoint.
struct CheckpointPart {
  struct Layout {
    uint32_t inode = 0;
    uint32_t bytes = 0;
  };

  // A record for the whole of each page that has bytes only in the journal.
  std::string journalled_pages;
  // For a snapshot: those of one file after another, in the order of their inodes.
  std::string layout_records;
  std::vector<Layout> layouts;
};

// All but poller() must be called on that poller.
class ShardService {
 public:
  // The first, until the mounted volume is spread over the pollers.
  PollerId poller() const { return poller_; }

  virtual CheckpointPart Contribute(bool with_layouts) = 0;
  virtual void NoteJournalFailure(const Status& failure) = 0;

  // Starts freeing regular files that have no name, and that nobody holds.
  virtual void Free(std::span<const shm::NodeId> orphans) = 0;
  // Ends once the I/O of those has ended, and the first poller has been told all that files take.
  virtual Task<Status> FinishFreeing() = 0;
  // Gives back the space that it has set aside for writes still to come.
  virtual Task<Status> ReturnQuota() = 0;
  // Makes each file's blob no larger than it must be.
  virtual Task<Status> TrimBlobs() = 0;

  virtual uint64_t MeasureMappings() = 0;

 protected:
  ~ShardService() = default;

  PollerId poller_ = kFirstPoller;
};

// By the poller whose files they have.
using ShardServices = std::vector<ShardService*>;

// Has the poller of each shard run the task that `work` gives for it, side by side. Gives the first
// failure.
template <typename Shards, typename Work>
Task<Status> AskEach(const Shards& shards, Work work) {
  static_assert(std::is_trivially_destructible_v<Work>);
  TaskGroup group;
  for (const auto& shard : shards) {
    group.Spawn(Ask(shard->poller(), [&work, &shard] { return work(*shard); }));
  }
  co_return co_await group.Join();
}

}  // namespace evfs::fs
