#pragma once

#include "evfs/base/counters.h"
#include "evfs/cache/mapped_pages.h"
#include "evfs/fs/maps/mapped_memory.h"
#include "evfs/fs/maps/mapped_stores.h"

namespace evfs::fs {

// Fills the pages of Mappings when programs ask for them, and evicts them. Only pinned pages, and
// stores that cannot be written, take it beyond the poller's share of the cache.
class Pager {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    MappedPages& pages;
    shm::View view;
    shm::Commons& commons;
    Counters& counters;
    const CurrentClients& clients;
    TaskGroup& background;
    FileTable& files;
    WriteErrors& errors;
    CachedReads& reads;
    MappedStores& stores;
    OnFirstPoller<MappedMemory> memory;
  };

  explicit Pager(const Parts& parts) : parts_(parts) {}

  // For these three, no program may be storing a write in the mapping: see shm::Submitter. They
  // give ENXIO if the file ends before the start.

  // The page at `offset_bytes`, and as many around it as suit the madvise() advice.
  Task<Status> Fault(File& file, uint64_t offset_bytes, int advice);
  // All of `range` that the file has. ENOMEM if that is pinned, and too much.
  Task<Status> Fill(File& file, Range range);
  // As much of its front as the cache can hold.
  Task<Status> FillAhead(File& file, Range range);

  // After every batch of events.
  void Tick() {
    if (parts_.pages.borrowed() != 0) Age();
  }
  // Now and then.
  void Review();

 private:
  Range WindowFor(File& file, uint64_t offset_bytes, int advice) const;
  Task<Status> FillStep(File& file, Range range);
  Task<Status> MakeRoom(uint64_t pages);
  Task<bool> EvictOldest();
  void Age();
  Task<Status> EvictOverdue(uint64_t pages);

  const Parts parts_;
  bool aging_ = false;
};

}  // namespace evfs::fs
