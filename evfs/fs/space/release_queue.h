#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "evfs/fs/log/journal.h"
#include "evfs/fs/space/packs.h"
#include "evfs/fs/space/space.h"

namespace evfs::fs {

// Space that files have given up. It stays counted, and is not reused, until the record that gave
// it up is durable. First poller only.
class ReleaseQueue {
 public:
  ReleaseQueue(BlobStore& store, Packs& packs, Journal& journal, Space& space)
      : store_(store), packs_(packs), journal_(journal), space_(space) {}

  // Just after that record has been appended.
  void Add(std::vector<uint32_t> blocks, std::optional<Layout::Blob> blob);
  bool empty() const { return queue_.empty(); }

  Task<Status> ReleaseDurable();
  bool running() const { return releasing_.locked(); }

 private:
  struct Release {
    Journal::Mark mark = 0;
    std::vector<uint32_t> blocks;
    std::optional<Layout::Blob> blob;
  };

  Task<Status> DeleteBlob(Layout::Blob blob);

  BlobStore& store_;
  Packs& packs_;
  Journal& journal_;
  Space& space_;
  std::deque<Release> queue_;
  Mutex releasing_;
};

}  // namespace evfs::fs
