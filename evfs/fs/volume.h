#pragma once

#include <cstdint>
#include <memory>

#include "evfs/base/region.h"
#include "evfs/fs/data/cached_reads.h"
#include "evfs/fs/data/cached_writes.h"
#include "evfs/fs/data/mappings.h"
#include "evfs/fs/log/metadata.h"
#include "evfs/fs/space/reclaimer.h"
#include "evfs/fs/upkeep.h"

namespace evfs::fs {

struct VolumeOptions {
  uint64_t cache_bytes = 4 * kMiB;
  uint32_t dirty_percent = 20;
  // For all mapped ranges together.
  uint64_t max_mapped_bytes = kGiB;
};

// A mounted volume. It only wires together the owners of its state, each of which is given the
// parts that it may touch. mount.h makes one, and must end it. Owning poller only.
struct Volume {
  // With no inode at all.
  static Result<std::unique_ptr<Volume>> Create(BlobStore& store, const VolumeOptions& options,
                                                uint64_t volume_id);
  Volume(BlobStore& blobs, const VolumeOptions& options, Region view_memory, Region commons_memory);

  BlobStore& store;
  const Region view_region;
  const Region commons_region;
  const shm::View view;
  shm::Commons& commons;
  Counters counters;
  CurrentClients clients;
  // Work that no call waits for. It reports its own failures.
  TaskGroup background;
  // A monotonic clock, as of the latest Upkeep::Tick().
  int64_t now_ns = 0;

  // Each uses only those before it, except that the journal asks `metadata` for snapshots.
  PageCache cache;
  Tree tree;
  FileTable files;
  Layouts layouts;
  Packs packs;
  Journal journal;
  DirtyPages dirty;
  Metadata metadata;
  WriteErrors errors;
  Space space;
  ReleaseQueue releases;
  Placement placement;
  WriteBack write_back;
  CachedReads reads;
  Reclaimer reclaimer;
  CachedWrites writes;
  Mappings mappings;
  Upkeep upkeep;
};

}  // namespace evfs::fs
