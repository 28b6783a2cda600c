#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "evfs/base/region.h"
#include "evfs/fs/log/metadata.h"
#include "evfs/fs/shard.h"
#include "evfs/fs/space/reclaimer.h"
#include "evfs/fs/upkeep.h"

namespace evfs::fs {

struct VolumeOptions {
  uint64_t cache_bytes = 4 * kMiB;
  uint32_t dirty_percent = 20;
  // For all that mappings hold beyond the cache.
  uint64_t max_mapped_bytes = kGiB;
  // Whether programs may have their mappings filled on demand.
  bool paging = true;
  // The device reaches the cache's memory by its physical address.
  bool frames_pinned = false;
  // The device keeps writes in memory, so nothing is moved.
  bool read_only = false;
};

// A mounted volume: the names, journal and space that the first poller keeps, and a shard of the
// files for each poller. It only wires together the owners of that state, each of which is given
// the parts that it may touch. mount.h makes one, and must end it.
struct Volume {
  // With no inode at all, and as many shards as the caller's engine has pollers.
  static Result<std::unique_ptr<Volume>> Create(BlobStore& store, const VolumeOptions& options,
                                                uint64_t volume_id);
  Volume(BlobStore& blobs, const VolumeOptions& options, Region view_memory, Region commons_memory);

  // Only its own poller may touch it.
  Shard& ShardOf(uint32_t inode) const { return *shards[view.sharding().OwnerOf(inode)]; }
  // These are for a load or a repair, while the first poller has all shards.
  const Layout& LayoutOf(uint32_t inode) const { return ShardOf(inode).layouts[inode]; }
  Layouts::Edit EditLayout(uint32_t inode) const { return ShardOf(inode).layouts.edit(inode); }
  void CountLayouts() const;

  BlobStore& store;
  // What its user has called it.
  std::string label;
  const Region view_region;
  const Region commons_region;
  const shm::View view;
  shm::Commons& commons;
  Counters counters;
  CurrentClients clients;
  // Work that no call waits for. It reports its own failures.
  TaskGroup background;
  // What the shards have reported that their files take.
  Layouts::Totals file_totals;
  ShardServices services;

  // Each uses only those before it, except that for checkpoints the journal asks `metadata` and
  // `space`.
  Tree tree;
  Watches watches{tree, clients};
  Packs packs;
  Journal journal;
  Metadata metadata;
  Space space;
  Allocator allocator{store, packs, space};
  ReleaseQueue releases;
  Compactor compactor{{packs, journal, space, releases, services}};
  PredictionGate gate;
  Reclaimer reclaimer;
  MappedMemory mapped_memory;
  Upkeep upkeep;

  const PageCache::Pages pages;
  std::vector<PageCache*> caches;
  std::vector<std::unique_ptr<Shard>> shards;
};

// Makes everything durable.
Task<Status> FlushVolume(Volume& volume);
// syncfs(): the same, and it reports a latched failure, once.
Task<Status> SyncVolume(Volume& volume);

}  // namespace evfs::fs
