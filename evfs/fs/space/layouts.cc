#include "evfs/fs/space/layouts.h"

#include "evfs/base/slice.h"
#include "evfs/fs/log/records.h"

namespace evfs::fs {
namespace {

void AppendCluster(std::string& records, uint32_t inode, const Layout& layout, uint32_t cluster) {
  const PageMask valid = layout.valid(cluster);
  if (const std::optional<uint32_t> slot = layout.slot(cluster)) {
    return AppendRecord(records, ClusterRecord{inode, cluster, *slot, 0, valid});
  }
  layout.ForEachRun(cluster, [&](uint32_t first, uint32_t pages, uint32_t block) {
    if (layout.IsValid(first)) AppendRecord(records, PackedRecord::Of(inode, block, first, pages));
  });
  const PageMask backed = layout.backed(cluster);
  for (uint32_t index = 0; index < kClusterPages && backed.words != valid.words; ++index) {
    const uint32_t first = index;
    while (index < kClusterPages && backed.Has(index) && !valid.Has(index)) ++index;
    if (index == first) continue;
    AppendRecord(records,
                 PackedRecord::Of(inode, 0, cluster * kClusterPages + first, index - first));
  }
}

}  // namespace

LayoutPart Layouts::Describe(ClusterId from) const {
  LayoutPart part;
  uint64_t items = 0;
  for (uint32_t index = view_.sharding().IndexOf(from.inode); index < layouts_.size(); ++index) {
    const Layout& layout = layouts_[index];
    const uint32_t inode = InodeAt(index);
    const size_t start = part.records.size();
    std::optional<uint32_t> cluster = layout.NextCluster(std::exchange(from.cluster, 0));
    for (++items; cluster && items < Slice::max_items; cluster = layout.NextCluster(*cluster + 1)) {
      const size_t before = part.records.size();
      AppendCluster(part.records, inode, layout, *cluster);
      items += (part.records.size() - before) / sizeof(PackedRecord);
    }
    const uint32_t bytes = part.records.size() - start;
    if (bytes != 0) part.files.push_back({inode, bytes});
    if (items < Slice::max_items) continue;
    part.next = cluster ? ClusterId{inode, *cluster} : ClusterId{InodeAt(index + 1), 0};
    break;
  }
  Slice::Count(items);
  return part;
}

}  // namespace evfs::fs
