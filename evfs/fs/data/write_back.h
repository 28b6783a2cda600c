#pragma once

#include <deque>
#include <optional>

#include "evfs/base/counters.h"
#include "evfs/cache/page_cache.h"
#include "evfs/fs/data/dirty_pages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/data/write_errors.h"
#include "evfs/fs/data/write_merger.h"
#include "evfs/fs/log/journal_link.h"
#include "evfs/fs/space/placement.h"

namespace evfs::fs {

// Enough small files to make a few large requests of.
inline constexpr uint32_t kMaxFilesAtOnce = 512;

// Writes dirty pages to their places, and decides when to. Each file that has changes is queued or
// being written, until they are on the device.
class WriteBack {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    Counters& counters;
    TaskGroup& background;
    const int64_t& now_ns;
    FileTable& files;
    DirtyPages& dirty;
    JournalLink& journal;
    WriteErrors& errors;
    Placement& placement;
  };

  enum class Purpose : uint8_t {
    kAll,
    // The times may wait.
    kData,
    // The same, for pages that only replace what is in their places and not in the journal. They
    // need no record, so one request can make them durable.
    kDurableOverwrite,
  };

  WriteBack(const Parts& parts, BlobData& store, uint32_t dirty_percent)
      : parts_(parts), dirty_percent_(dirty_percent), store_(store), merger_(store) {}

  // The file has changes that neither the journal nor the device has.
  void Queue(File& file);
  // Starts on the files that are due: the old ones, or all while the cache or the journal is
  // filling.
  void Pump();
  // Starts on one file now, unless that is running already.
  void Start(File& file);
  // Writes all that is dirty, then logs the size. Hold `flush`. Success means that the next commit
  // makes it durable. After a failure, which is latched, the pages are still dirty.
  Task<Status> Run(File& file, Purpose purpose = Purpose::kAll);

  // Ends when frames may have come free. EIO if none will, because write-back is failing.
  Task<Status> WaitForRoom();
  bool failing() const { return retry_ns_.has_value(); }

 private:
  Task<Status> WriteRun(File& file, BlobAddress address, std::span<const uint32_t> pages,
                        bool durably);
  Task<Status> WritePages(File& file, std::span<const uint32_t>& pages, bool durably);
  Task<Status> BackgroundPass(FileUse file);
  bool IsUrgent();

  const Parts parts_;
  const uint32_t dirty_percent_;
  BlobData& store_;
  WriteMerger merger_;
  // Oldest first. It may name files that are no longer queued.
  std::deque<uint32_t> queue_;
  uint32_t passes_ = 0;
  // While the latest pass has failed: when to try again.
  std::optional<int64_t> retry_ns_;
};

}  // namespace evfs::fs
