#pragma once

#include <span>

#include "evfs/base/counters.h"
#include "evfs/cache/page_cache.h"
#include "evfs/fs/data/cached_reads.h"
#include "evfs/fs/data/dirty_pages.h"
#include "evfs/fs/data/file.h"
#include "evfs/fs/data/write_back.h"
#include "evfs/fs/data/write_errors.h"
#include "evfs/fs/maps/mapped_memory.h"
#include "evfs/fs/space/layouts.h"
#include "evfs/fs/space/placement.h"
#include "evfs/shm/view.h"

namespace evfs::fs {

// At most shm::kMaxWriteBytes, done whole or not at all. With no bytes, it only extends the file.
struct Write {
  // Stands for the end of the file, and is replaced by it when the write is done.
  static constexpr uint64_t kAppend = UINT64_MAX;

  uint64_t offset_bytes = 0;
  std::span<const std::byte> bytes;
  // Or kKeepTimes.
  int64_t time_ns = 0;
  Space::Claim claim = Space::Claim::kNew;
  // With all but the first, the file's mapping has the bytes already.
  enum class Source : uint8_t { kCall, kCallThatStored, kMapping };
  Source source = Source::kCall;
  // For kCallThatStored: its lane's count from before it stored.
  uint64_t ticket = 0;
};

// Writes to files through the cache. Success means cached, with space set aside; not durable.
class CachedWrites {
 public:
  // All that it touches.
  struct Parts {
    PageCache& cache;
    Counters& counters;
    shm::View view;
    TaskGroup& background;
    Layouts& layouts;
    DirtyPages& dirty;
    WriteErrors& errors;
    Placement& placement;
    WriteBack& write_back;
    CachedReads& reads;
    OnFirstPoller<MappedMemory> mapped_memory;
  };

  explicit CachedWrites(const Parts& parts) : parts_(parts) {}

  // Does the write if the file's chain is empty and nothing has to be waited for.
  [[nodiscard]] bool TryWrite(File& file, Write& write);
  // Joins the chain. If the writer is not waiting, hold an EventChain::PendingChange meanwhile.
  Task<Status> WriteChained(File& file, Write& write);
  // For a caller that holds the chain.
  Task<Status> WriteInTurn(File& file, Write& write);
  // Appends any number of bytes in one turn of the chain. Gives where those that it wrote now lie,
  // and fails only if that is none.
  Task<Result<Range>> Append(File& file, std::span<const std::byte> bytes, int64_t time_ns);

  // Shows programs that the file has been written to, and is at least this long.
  void NoteModified(File& file, uint64_t end_bytes, int64_t time_ns);

 private:
  struct Obstacle;
  class Pieces;

  void Put(File& file, uint32_t page, size_t within, std::span<const std::byte> bytes);
  Obstacle FindObstacle(const File& file, const Pieces& pieces);
  uint64_t MappedGrowth(const File& file, Range range);
  void PassToMapping(File& file, const Write& write);
  Obstacle Attempt(File& file, Write& write);
  bool TryOverwriteDirty(File& file, Write& write);
  bool TryAddPage(File& file, Write& write);
  void Prefetch(File& file, const Write& write);

  const Parts parts_;
};

}  // namespace evfs::fs
