#pragma once

#include "evfs/base/page_buffer.h"
#include "evfs/base/range_set.h"
#include "evfs/cache/page_cache.h"
#include "evfs/fs/clients.h"
#include "evfs/fs/data/cached_reads.h"
#include "evfs/fs/data/cached_writes.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/data/mapped_memory.h"
#include "evfs/fs/data/write_back.h"
#include "evfs/fs/data/write_errors.h"
#include "evfs/fs/log/journal_link.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/shm/commons.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// Keeps each mapped file's Mapping and its cached pages in step, within a limit on the memory of
// all. A Mapping is dropped only once no program has it and all its stores have been found.
class Mappings {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    shm::View view;
    const shm::Commons& commons;
    const CurrentClients& clients;
    const int64_t& now_ns;
    FileTable& files;
    Layouts& layouts;
    const JournalLink& journal;
    WriteErrors& errors;
    WriteBack& write_back;
    CachedReads& reads;
    CachedWrites& writes;
    OnFirstPoller<MappedMemory> memory;
  };

  Mappings(const Parts& parts, PollerId owner) : parts_(parts), owner_(owner) {}

  // Makes the file's Mapping follow it in `range`. ENOMEM if that would hold too much memory.
  Task<Status> Map(File& file, Range range, bool writable);

  // Brings what programs have stored through the Mapping, if there is one, into the cache. A
  // failure is latched too.
  Task<Status> Scan(File& file);
  // The same, so that the file's times and blocks are current. It may leave a file that is still
  // mapped, and large or asked about very often, to the next review. A failure is only latched.
  Task<> ScanForStat(File& file);
  // Scans and drops the mappings that no program has. With `scan_all`, it also starts the others on
  // their way to the device. The work is added to `group`.
  void Review(bool scan_all, TaskGroup& group);

  uint64_t MeasureMemory() const;
  bool any() const;

 private:
  uint64_t SkipHoles(const File& file, uint64_t offset_bytes);
  Task<Status> CopyIn(File& file, Range range);
  std::optional<bool> HasInMemory(const File& file, uint32_t page,
                                  std::span<const std::byte> bytes);
  Task<Result<bool>> Has(File& file, uint32_t page, std::span<const std::byte> bytes);
  const shm::Commons::Unmaps& UnmapsOf(const File& file);
  std::optional<int64_t> UnmappedAt(const File& file);
  Task<Status> ScanStep(File& file, Range range, const PageBuffer& buffer,
                        std::optional<int64_t> unmapped_ns);
  Task<Status> ScanAll(File& file);
  Task<Status> ReviewOne(FileUse file);

  const Parts parts_;
  const PollerId owner_;
  // When the scans that stat() has asked for will have been paid off.
  int64_t stat_scans_paid_ns_ = 0;
};

}  // namespace evfs::fs
