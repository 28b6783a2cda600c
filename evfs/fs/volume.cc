#include "evfs/fs/volume.h"

#include <algorithm>

#include "evfs/fs/data/sync.h"

namespace evfs::fs {
namespace {

// A volume that grows as far as it can while it is served still has one for each 16 KiB.
constexpr uint64_t kVolumeBytesPerInode = 256;

Task<Status> WriteBackAndReport(Shard& shard) {
  const Status written = co_await WriteAllBack(shard);
  const Status latched = shard.errors.TakeForVolume();
  co_return written.ok() ? latched : written;
}

Task<Status> CommitAfter(Volume& volume, Task<Status> (*write_back)(Shard&)) {
  volume.reclaimer.ReapOrphans();
  const Status written = co_await AskEach(volume.shards, write_back);
  const Status committed = co_await volume.journal.Commit();
  co_return committed.ok() ? written : committed;
}

}  // namespace

Result<std::unique_ptr<Volume>> Volume::Create(BlobStore& store, const VolumeOptions& options,
                                               uint64_t volume_id) {
  const uint64_t inodes = store.total_clusters() * kClusterBytes / kVolumeBytesPerInode;
  const uint32_t frames = std::max<uint64_t>(options.cache_bytes / kPageBytes,
                                             uint64_t{PollerCount()} * FrameShare::kMinFrames);
  const auto geometry =
      shm::ViewGeometry::For(std::clamp<uint64_t>(inodes, 2, kMaxInodes), frames, PollerCount());
  TRY_ASSIGN(Region view, Region::Create("evfs-view", geometry.total_bytes, Region::Others::kRead));
  TRY_ASSIGN(Region commons, Region::Create("evfs-commons", shm::Commons::BytesFor(geometry.frames),
                                            Region::Others::kReadAndWrite));
  auto* header = static_cast<shm::ViewHeader*>(view.base());
  header->geometry = geometry;
  header->volume_id = volume_id;
  header->paging = options.paging;
  header->read_only = options.read_only;
  return std::make_unique<Volume>(store, options, std::move(view), std::move(commons));
}

Volume::Volume(BlobStore& blobs, const VolumeOptions& options, Region view_memory,
               Region commons_memory)
    : store(blobs),
      view_region(std::move(view_memory)),
      commons_region(std::move(commons_memory)),
      view(view_region.base()),
      commons(*static_cast<shm::Commons*>(commons_region.base())),
      tree(view),
      packs(store),
      journal({store, metadata, counters,
               [this](uint64_t clusters, bool urgent) {
                 return space.Fits({.clusters = clusters},
                                   urgent ? Space::Claim::kAllowance : Space::Claim::kNew);
               }}),
      metadata(tree, file_totals, services, journal),
      space(store, file_totals, packs, journal, metadata),
      releases(store, packs, journal, space),
      gate({commons, tree, journal, space}),
      reclaimer({clients, tree, packs, journal, space, metadata, allocator, releases, compactor,
                 gate, watches, services}),
      mapped_memory(services, options.max_mapped_bytes),
      upkeep({background, journal, releases, compactor, gate, reclaimer}),
      pages(PageCache::AllocatePages(view.geometry().frames)) {
  EVFS_CHECK(pages != nullptr);
  const Shard::Parts parts{view,      commons,  pages.get(), caches,       store,
                           tree,      packs,    journal,     metadata,     space,
                           allocator, releases, reclaimer,   mapped_memory};
  for (PollerId owner = 0; owner < view.sharding().pollers(); ++owner) {
    Shard& shard = *shards.emplace_back(
        std::make_unique<Shard>(parts, owner, options.dirty_percent, options.frames_pinned));
    services.push_back(&shard);
    caches.push_back(&shard.cache);
  }
}

void Volume::CountLayouts() const {
  for (const auto& shard : shards) shard->quota.Report();
}

Task<Status> FlushVolume(Volume& volume) { return CommitAfter(volume, WriteAllBack); }

Task<Status> SyncVolume(Volume& volume) { return CommitAfter(volume, WriteBackAndReport); }

}  // namespace evfs::fs
