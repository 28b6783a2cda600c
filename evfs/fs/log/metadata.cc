#include "evfs/fs/log/metadata.h"

namespace evfs::fs {
namespace {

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

InodeRecord Metadata::LoggedInode(uint32_t number) const {
  InodeRecord record = tree_.Describe(number);
  if (const File* file = files_.Find(number)) record.size_bytes = file->logged_size_bytes;
  return record;
}

void Metadata::LogSize(File& file, uint64_t size_bytes) {
  if (size_bytes == file.logged_size_bytes && !file.times_unlogged) return;
  if (size_bytes > file.logged_size_bytes) journal_.NoteDataExposed();
  file.logged_size_bytes = size_bytes;
  file.times_unlogged = false;
  journal_.Append(LoggedInode(file.number));
}

uint64_t Metadata::SnapshotBytes() const {
  const Layouts::Totals& totals = layouts_.totals();
  return tree_.SnapshotBytes() + totals.head_pages * (sizeof(RecordHeader) + sizeof(HeadRecord)) +
         totals.used_clusters * (sizeof(RecordHeader) + sizeof(ClusterRecord));
}

void Metadata::AppendSnapshot(std::string& records) {
  records.reserve(records.size() + SnapshotBytes());
  // Each inode's records stand together, so that a damaged frame touches few files_.
  for (uint32_t number = 1; number < tree_.end(); ++number) {
    if (!tree_.Exists(number)) continue;
    const shm::Inode& inode = tree_.inode(number);
    AppendRecord(records, LoggedInode(number),
                 S_ISLNK(inode.mode) ? tree_.entry(inode.entry).name() : "");
    for (const auto& [name, value] : tree_.xattrs(number)) {
      AppendRecord(records, XattrRecord{number, static_cast<uint16_t>(name.size()), 0},
                   name + value);
    }
    if (S_ISREG(inode.mode)) AppendLayout(records, number, layouts_[number]);
  }
  for (uint32_t number = 1; number < tree_.end(); ++number) {
    if (!tree_.IsDirectory(number)) continue;
    for (EntryRef ref = tree_.names().Oldest(number); ref != 0; ref = tree_.names().Newer(ref)) {
      const shm::Entry& entry = tree_.entry(ref);
      AppendRecord(records, LinkRecord{number, entry.inode, kKeepTimes}, entry.name());
    }
  }
}

}  // namespace evfs::fs
