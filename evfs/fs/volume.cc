#include "evfs/fs/volume.h"

#include <algorithm>

namespace evfs::fs {
namespace {

constexpr uint64_t kVolumeBytesPerInode = 512;

void AppendLayout(std::string& records, uint32_t inode, const Layout& layout) {
  for (uint32_t first = 0; first < layout.head_end();) {
    const Layout::HeadPage start = layout.head(first);
    uint32_t pages = 1;
    for (; first + pages < layout.head_end(); ++pages) {
      const Layout::HeadPage next = layout.head(first + pages);
      if (next.backed != start.backed || next.valid != start.valid) break;
      if (start.valid && next.block != start.block + pages) break;
    }
    if (start.backed) {
      AppendRecord(records, HeadRecord{inode, start.valid ? start.block : 0U,
                                       static_cast<uint16_t>(first), static_cast<uint16_t>(pages)});
    }
    first += pages;
  }
  for (const auto& [number, cluster] : layout.clusters()) {
    AppendRecord(records, ClusterRecord{inode, number, cluster.slot, 0, cluster.valid});
  }
}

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

Volume::Volume(BlobStore& blobs, const VolumeOptions& chosen, Region view_memory,
               Region commons_memory)
    : store(blobs),
      options(chosen),
      view_region(std::move(view_memory)),
      commons_region(std::move(commons_memory)),
      view(view_region.base()),
      commons(*static_cast<shm::Commons*>(commons_region.base())),
      cache(view, &commons, counters),
      tree(view),
      layouts(view),
      packs(store),
      journal(store, *this, counters),
      space(store, layouts, packs, journal, *this),
      files(view) {}

InodeRecord Volume::LoggedInode(uint32_t number) const {
  InodeRecord record = tree.Describe(number);
  if (const File* file = files.Find(number)) record.size_bytes = file->logged_size_bytes;
  return record;
}

void Volume::Latch(File& file, const Status& failure) {
  if (file.error.ok()) Log("cannot write inode {}: {}", file.number, failure.message());
  file.error = failure;
  error = failure;
  clients->NoteWriteError(tree.IdOf(file.number), failure.code());
}

uint64_t Volume::SnapshotBytes() const {
  const Layouts::Totals& totals = layouts.totals();
  return tree.SnapshotBytes() + totals.head_pages * (sizeof(RecordHeader) + sizeof(HeadRecord)) +
         totals.used_clusters * (sizeof(RecordHeader) + sizeof(ClusterRecord));
}

void Volume::AppendSnapshot(std::string& records) {
  records.reserve(records.size() + SnapshotBytes());
  // Each inode's records stand together, so that a damaged frame touches few files.
  for (uint32_t number = 1; number < tree.end(); ++number) {
    if (!tree.Exists(number)) continue;
    const shm::Inode& inode = tree.inode(number);
    AppendRecord(records, LoggedInode(number),
                 S_ISLNK(inode.mode) ? tree.entry(inode.entry).name() : "");
    for (const auto& [name, value] : tree.xattrs(number)) {
      AppendRecord(records, XattrRecord{number, static_cast<uint16_t>(name.size()), 0},
                   name + value);
    }
    if (S_ISREG(inode.mode)) AppendLayout(records, number, layouts[number]);
  }
  for (uint32_t number = 1; number < tree.end(); ++number) {
    if (!tree.IsDirectory(number)) continue;
    for (EntryRef ref = tree.names().Oldest(number); ref != 0; ref = tree.names().Newer(ref)) {
      const shm::Entry& entry = tree.entry(ref);
      AppendRecord(records, LinkRecord{number, entry.inode, kKeepTimes}, entry.name());
    }
  }
}

void Volume::AppendJournalledPages(std::string& records) {
  for (const auto& [inode, page] : journalled_pages) {
    const auto* bytes = reinterpret_cast<const char*>(cache.bytes(cache.Find(inode, page)));
    AppendRecord(records, DataRecord{inode, page, 0}, {bytes, kPageBytes});
  }
}

}  // namespace evfs::fs
