#include "evfs/fs/volume.h"

#include <algorithm>

namespace evfs::fs {
namespace {

constexpr uint64_t kVolumeBytesPerInode = 512;

}  // namespace

Result<std::unique_ptr<Volume>> Volume::Create(BlobStore& store, const VolumeOptions& options,
                                               uint64_t volume_id) {
  const uint64_t inodes = store.total_clusters() * kClusterBytes / kVolumeBytesPerInode;
  const auto geometry = shm::ViewGeometry::For(std::clamp<uint64_t>(inodes, 2, kMaxInodes),
                                               options.cache_bytes / kPageBytes);
  TRY_ASSIGN(Region view, Region::Create("evfs-view", geometry.total_bytes, Region::Others::kRead));
  TRY_ASSIGN(Region commons, Region::Create("evfs-commons", shm::Commons::BytesFor(geometry.frames),
                                            Region::Others::kReadAndWrite));
  auto* header = static_cast<shm::ViewHeader*>(view.base());
  header->geometry = geometry;
  header->volume_id = volume_id;
  return std::make_unique<Volume>(store, options, std::move(view), std::move(commons));
}

Volume::Volume(BlobStore& blobs, const VolumeOptions& options, Region view_memory,
               Region commons_memory)
    : store(blobs),
      view_region(std::move(view_memory)),
      commons_region(std::move(commons_memory)),
      view(view_region.base()),
      commons(*static_cast<shm::Commons*>(commons_region.base())),
      cache(view, &commons, counters),
      tree(view),
      files(view),
      layouts(view),
      packs(store),
      journal(store, metadata, counters),
      dirty(cache, journal),
      metadata(tree, layouts, files, dirty, journal),
      errors(clients),
      space(store, layouts, packs, journal, metadata),
      releases(store, packs, journal, space),
      placement({store, layouts, packs, journal, space, dirty, releases}),
      write_back({cache, counters, background, now_ns, files, dirty, metadata, errors, placement},
                 store, options.dirty_percent),
      reads({store, cache, counters, background, layouts, placement, write_back}),
      reclaimer({cache, clients, tree, files, layouts, packs, journal, space, metadata, releases,
                 placement}),
      writes({cache, counters, view, background, layouts, dirty, errors, placement, write_back,
              reads, reclaimer}),
      mappings({cache, view, commons, clients, now_ns, tree, files, layouts, journal, errors,
                write_back, reads, writes},
               options.max_mapped_bytes),
      upkeep({cache, background, files, layouts, journal, releases, placement, write_back,
              reclaimer, mappings},
             now_ns) {}

}  // namespace evfs::fs
