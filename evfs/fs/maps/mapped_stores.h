#pragma once

#include "evfs/base/page_buffer.h"
#include "evfs/fs/clients.h"
#include "evfs/fs/data/cached_reads.h"
#include "evfs/fs/data/cached_writes.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/data/write_errors.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/shm/commons.h"

namespace evfs::fs {

// Brings what programs have stored through a file's Mapping into its cached pages. Each call does
// nothing to a file that has none.
class MappedStores {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    const shm::Commons& commons;
    const CurrentClients& clients;
    const int64_t& now_ns;
    Layouts& layouts;
    WriteErrors& errors;
    CachedReads& reads;
    CachedWrites& writes;
  };

  explicit MappedStores(const Parts& parts) : parts_(parts) {}

  // A failure is latched too.
  Task<Status> Scan(File& file, Range range = kEverything);
  // The same, so that the file's times and blocks are current. It may leave a file that is still
  // mapped, and large or asked about very often, to the next review. A failure is only latched.
  Task<> ScanForStat(File& file);
  // Only the pages that are suspects already. A failure is latched too.
  Task<Status> ScanSuspects(File& file, Range range);

  // As StoreFinder's.
  Task<> Watch(File& file, uint64_t session, uint64_t address, Range range);
  void Unwatch(File& file, uint64_t session, Range addresses);
  // The stores that are found from now on were made after all unmaps so far.
  void NoteNewMapping(File& file) { file.mapping.unmaps_seen_ = UnmapsOf(file).Count(); }

 private:
  std::optional<bool> HasInMemory(const File& file, uint32_t page,
                                  std::span<const std::byte> bytes);
  Task<Result<bool>> Has(File& file, uint32_t page, std::span<const std::byte> bytes);
  const shm::Commons::Unmaps& UnmapsOf(const File& file) const;
  std::optional<int64_t> UnmappedAt(const File& file);
  Task<Status> ScanStep(File& file, Range range, std::optional<int64_t> unmapped_ns);

  const Parts parts_;
  // When the scans that stat() has asked for will have been paid off.
  int64_t stat_scans_paid_ns_ = 0;
};

}  // namespace evfs::fs
