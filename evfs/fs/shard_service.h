// What the first poller asks of the shards, without knowing what they are made of.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "evfs/base/messages.h"
#include "evfs/shm/node.h"

namespace evfs::fs {

struct ClusterId {
  auto operator<=>(const ClusterId&) const = default;

  uint32_t inode = 0;
  uint32_t cluster = 0;
};

// The records of a slice of a shard's layouts, one file after another in the order of their inodes.
struct LayoutPart {
  struct File {
    uint32_t inode = 0;
    uint32_t bytes = 0;
  };

  std::string records;
  std::vector<File> files;
  // Where the next slice starts.
  ClusterId next{UINT32_MAX, 0};
};

// All but poller() must be called on that poller.
class ShardService {
 public:
  // The first, until the mounted volume is spread over the pollers.
  PollerId poller() const { return poller_; }

  // A record for the whole of each page that has bytes only in the journal.
  virtual std::string DescribeJournalled() = 0;
  // From a cluster of one of its own inodes on.
  virtual LayoutPart DescribeLayouts(ClusterId from) = 0;
  virtual void NoteJournalFailure(const Status& failure) = 0;

  // Starts freeing regular files that have no name, and that nobody holds.
  virtual void Free(std::span<const shm::NodeId> orphans) = 0;
  // Ends once the I/O of those has ended, and the first poller has been told all that files take.
  virtual Task<Status> FinishFreeing() = 0;
  // Gives back the space that it has set aside for writes still to come.
  virtual Task<Status> ReturnQuota() = 0;
  // Cuts off what is unused at the end of each file's blob, after moving up to `moves` clusters
  // down.
  virtual Task<Status> TrimBlobs(uint32_t moves) = 0;
  // Moves its files' pages out of these packs, as far as it can. They are in order.
  virtual Task<Status> Evacuate(std::span<const uint32_t> packs) = 0;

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
