#pragma once

#include "evfs/base/range_set.h"
#include "evfs/fs/data/write_back.h"
#include "evfs/fs/log/journal_link.h"
#include "evfs/fs/maps/mapped_memory.h"
#include "evfs/fs/maps/mapped_stores.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// Gives files their Mappings. One is dropped only once no program has it and all its stores have
// been found. It may stay a while longer, for the next program that maps the file.
class Mappings {
 public:
  // All that it touches.
  struct Parts {
    shm::View view;
    MappedPages& pages;
    const CurrentClients& clients;
    FileTable& files;
    Layouts& layouts;
    const JournalLink& journal;
    WriteBack& write_back;
    CachedReads& reads;
    MappedStores& stores;
    OnFirstPoller<MappedMemory> memory;
  };

  Mappings(const Parts& parts, PollerId owner) : parts_(parts), owner_(owner) {}

  // As CallKind::kMap with these flags.
  Task<Status> Map(File& file, Range range, uint32_t flags);
  // The session's process has gone.
  void EndSession(uint64_t session);
  // A program may have put bytes there that the file lacks, for a write that never came about.
  void Suspect(shm::NodeId node, Range range);

  // Scans and drops the mappings that no program has. With `scan_all`, it also starts the others on
  // their way to the device. The work is added to `group`.
  void Review(bool scan_all, TaskGroup& group);

  // What they hold beyond the cache.
  uint64_t MeasureMemory() const;
  bool any_stores() const;

 private:
  Task<Status> Create(File& file);
  uint64_t SkipHoles(const File& file, uint64_t offset_bytes);
  Task<Status> FillWhole(File& file, Range range);
  bool IsMapped(const File& file) const;
  Task<Status> ReviewOne(FileUse file, bool may_stay);

  const Parts parts_;
  const PollerId owner_;
};

}  // namespace evfs::fs
