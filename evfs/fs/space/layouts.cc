#include "evfs/fs/space/layouts.h"

#include "evfs/fs/log/records.h"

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

void Layouts::Describe(CheckpointPart& part) const {
  for (uint32_t index = 0; index < layouts_.size(); ++index) {
    const uint32_t inode = view_.sharding().InodeAt(owner_, index);
    const size_t start = part.layout_records.size();
    AppendLayout(part.layout_records, inode, layouts_[index]);
    const uint32_t bytes = part.layout_records.size() - start;
    if (bytes != 0) part.layouts.push_back({inode, bytes});
  }
}

}  // namespace evfs::fs
