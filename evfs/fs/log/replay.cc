#include "evfs/fs/log/replay.h"

namespace evfs::fs {

void Replay::Revoke(uint32_t inode, uint32_t first, uint32_t end) {
  if (!data_.empty())
    data_.erase(data_.lower_bound({inode, first}), data_.lower_bound({inode, end}));
}

Status Replay::BadExtent(uint32_t inode) {
  if (volume_.tree.IsRegular(inode)) damage_.hurt_inodes.insert(inode);
  return Fail(EUCLEAN, "inode {} has an impossible extent", inode);
}

Status Replay::Apply(const FreeRecord& record, std::string_view tail) {
  TRY(volume_.tree.Apply(record, tail));
  volume_.EditLayout(record.inode)->Clear(unused_blocks_);
  unused_blocks_.clear();
  Revoke(record.inode, 0, UINT32_MAX);
  damage_.hurt_inodes.erase(record.inode);
  return {};
}

Status Replay::Apply(const PackedRecord& record, std::string_view /*tail*/) {
  const uint32_t cluster = record.first_page / kClusterPages;
  const uint64_t end = uint64_t{record.first_page} + record.pages();
  if (!volume_.tree.IsRegular(record.inode) || end > EndOfCluster(cluster) ||
      record.block >= kEndBlock - kClusterPages) {
    return BadExtent(record.inode);
  }
  const Layouts::Edit layout = volume_.EditLayout(record.inode);
  if (record.block == 0) {
    layout->Back(record.first_page, end);
    return {};
  }
  if (layout->slot(cluster))
    layout->Cut(cluster * kClusterPages, EndOfCluster(cluster), unused_blocks_);
  layout->SetBlocks(record.first_page, record.pages(), record.block, true);
  Revoke(record.inode, record.first_page, end);
  return {};
}

Status Replay::Apply(const ClusterRecord& record, std::string_view /*tail*/) {
  if (!volume_.tree.IsRegular(record.inode) || record.cluster == 0 ||
      record.cluster > UINT32_MAX / kClusterPages ||
      record.slot >= volume_.store.total_clusters()) {
    return BadExtent(record.inode);
  }
  const Layouts::Edit layout = volume_.EditLayout(record.inode);
  layout->ReplaySlot(record.cluster, record.slot);
  layout->AddValid(record.cluster, record.written);
  if (record.moved != 0 || data_.empty()) return {};
  for (uint32_t page = 0; page < kClusterPages; ++page) {
    if (record.written.Has(page))
      data_.erase({record.inode, record.cluster * kClusterPages + page});
  }
  return {};
}

Status Replay::Apply(const CutRecord& record, std::string_view /*tail*/) {
  if (!volume_.tree.IsRegular(record.inode) || record.first_page >= record.end_page) {
    return BadExtent(record.inode);
  }
  volume_.EditLayout(record.inode)->Cut(record.first_page, record.end_page, unused_blocks_);
  unused_blocks_.clear();
  Revoke(record.inode, record.first_page, record.end_page);
  return {};
}

Status Replay::Apply(const DataRecord& record, std::string_view bytes) {
  if (!volume_.tree.IsRegular(record.inode) || record.page == UINT32_MAX ||
      record.offset_bytes + bytes.size() > kPageBytes) {
    return BadExtent(record.inode);
  }
  std::vector<Piece>& pieces = data_[{record.inode, record.page}];
  if (bytes.size() == kPageBytes) pieces.clear();
  pieces.push_back({record.offset_bytes, std::string(bytes)});
  return {};
}

Status Replay::ApplyAll(std::string_view records, std::string* metadata) {
  const auto apply = [this](const auto& body, std::string_view tail) { return Apply(body, tail); };
  const Status malformed(EUCLEAN, kMalformedRecord);
  constexpr size_t kAheadBytes = 2048;
  for (std::string_view ahead = records; !records.empty();) {
    while (ahead.size() + kAheadBytes > records.size()) {
      const std::optional<RawRecord> coming = RawRecord::Take(ahead);
      if (!coming) break;
      LinkRecord link;
      std::string_view name;
      if (coming->kind == RecordKind::kLink && coming->Split(link, name))
        volume_.tree.ExpectName(link.directory, name);
    }
    const std::string_view before = records;
    const std::optional<RawRecord> record = RawRecord::Take(records);
    TRY(record ? record->Visit(apply, malformed) : malformed);
    if (metadata != nullptr && record->kind != RecordKind::kData) {
      metadata->append(before.substr(0, before.size() - records.size()));
    }
  }
  return {};
}

}  // namespace evfs::fs
