#pragma once

#include <functional>
#include <span>

#include "evfs/base/counters.h"
#include "evfs/base/range_set.h"
#include "evfs/blob/blob_store.h"
#include "evfs/cache/page_cache.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/data/write_back.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/placement.h"

namespace evfs::fs {

// Takes bytes of one page, which stay good until it returns.
using PageSink = std::function<void(uint64_t offset_bytes, std::span<const std::byte>)>;

// Reads files through the cache, and fills it.
class CachedReads {
 public:
  // All that it touches.
  struct Parts {
    BlobData& store;
    shm::View view;
    PageCache& cache;
    Counters& counters;
    TaskGroup& background;
    Layouts& layouts;
    Placement& placement;
    WriteBack& write_back;
  };

  explicit CachedReads(const Parts& parts) : parts_(parts) {}

  // Gives the byte count, which is short only at the end of the file.
  Task<Result<uint64_t>> Read(File& file, uint64_t offset_bytes, std::span<std::byte> buffer);
  // Hands the part of `range` that the file has to `sink`, in order, and gives where it stopped. It
  // does not see stores through a mapping.
  Task<Result<uint64_t>> ReadPages(File& file, Range range, const PageSink& sink);

  // Starts bringing the pages [first, end) into the cache, as far as that is possible without
  // waiting. Holes are there at once. Gives how many pages it asked the device for.
  uint32_t StartFills(File& file, uint64_t first, uint64_t end, TaskGroup& group,
                      bool on_trial = false);
  // One step towards having a valid page in the cache; look again afterwards. Hold the chain.
  Task<Status> FetchPage(File& file, uint32_t page);
  // Takes the clean ones of the pages [first, end) out of the cache.
  void DropClean(const File& file, uint32_t first, uint32_t end);
  // posix_fadvise().
  Status Advise(File& file, Range range, int advice);

 private:
  uint32_t MaxReadAheadPages();
  Task<Status> Fill(FileUse file, BlobAddress address, std::vector<FrameId> frames);
  void FillAround(File& file, uint64_t page);
  bool CopyResident(const File& file, Range& range, const PageSink& sink);

  const Parts parts_;
};

}  // namespace evfs::fs
