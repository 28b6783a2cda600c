#pragma once

#include <cstdint>
#include <vector>

#include "evfs/fs/data/cached_reads.h"
#include "evfs/fs/data/cached_writes.h"
#include "evfs/fs/data/file_upkeep.h"
#include "evfs/fs/data/reaper.h"
#include "evfs/fs/maps/mappings.h"
#include "evfs/fs/shard_service.h"
#include "evfs/fs/space/extent_table.h"

namespace evfs::fs {

// One poller's share of a volume's regular files: their event chains, cached pages, layouts and
// write-back. Like Volume, it only wires together the owners of that state. They all run on
// poller(), and reach the first poller's through an OnFirstPoller.
struct Shard final : ShardService {
  // What the volume gives to each.
  struct Parts {
    shm::View view;
    shm::Commons& commons;
    PageCache::Page* pages;
    const std::vector<PageCache*>& caches;
    BlobStore& store;
    Tree& tree;
    Packs& packs;
    Journal& journal;
    Metadata& metadata;
    Space& space;
    Allocator& allocator;
    ReleaseQueue& releases;
    Reclaimer& reclaimer;
    MappedMemory& mapped_memory;
  };

  Shard(const Parts& volume, PollerId owner, uint32_t dirty_percent, bool frames_pinned);

  // Hands it from the first poller, which has mounted it, to its owner. Nothing may be in flight.
  void MoveToOwner() { poller_ = owner; }
  // Ends once the writes that came before a call to the first poller are applied or chained.
  Task<> CatchUp();

  std::string DescribeJournalled() override;
  LayoutPart DescribeLayouts(ClusterId from) override { return layouts.Describe(from); }
  void NoteJournalFailure(const Status& failure) override { journal.NoteFailure(failure); }
  void Free(std::span<const shm::NodeId> orphans) override { reaper.Free(orphans); }
  Task<Status> FinishFreeing() override;
  Task<Status> ReturnQuota() override;
  Task<Status> TrimBlobs(uint32_t moves) override;
  Task<Status> Evacuate(std::span<const uint32_t> packs) override { return mover.Evacuate(packs); }
  uint64_t MeasureMappings() override { return mappings.MeasureMemory(); }

  const PollerId owner;
  const shm::View view;
  shm::Commons& commons;
  BlobData& store;
  Counters counters;
  CurrentClients clients;
  // Work that no call waits for. It reports its own failures.
  TaskGroup background;
  // A monotonic clock, as of the latest tick of `upkeep`.
  int64_t now_ns = 0;

  // Each uses only those before it.
  PageCache cache;
  FrameTrade trade;
  MappedPages mapped_pages;
  FileTable files;
  Layouts layouts;
  JournalLink journal;
  Quota quota;
  DirtyPages dirty;
  WriteErrors errors;
  Placement placement;
  Mover mover;
  ExtentTable extents;
  WriteBack write_back;
  CachedReads reads;
  CachedWrites writes;
  MappedStores stores;
  Pager pager;
  Mappings mappings;
  Reaper reaper;
  FileUpkeep upkeep;
};

}  // namespace evfs::fs
