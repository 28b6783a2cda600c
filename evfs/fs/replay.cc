#include "evfs/fs/replay.h"

#include <unistd.h>

namespace evfs::fs {

InodeRecord StandInDirectory(NodeId node) {
  return {node.inode, node.generation, S_IFDIR | S_IRWXU, geteuid(), getegid(), 0, kDirectoryBytes};
}

void Replay::Revoke(uint32_t inode, uint32_t first, uint32_t end) {
  if (!data_.empty())
    data_.erase(data_.lower_bound({inode, first}), data_.lower_bound({inode, end}));
}

Status Replay::BadExtent(uint32_t inode) {
  if (volume_.tree.IsRegular(inode)) damage_.hurt_inodes.insert(inode);
  return Fail(EUCLEAN, "inode {} has an impossible extent", inode);
}

Status Replay::Apply(const LinkRecord& record, std::string_view name) {
  Tree& tree = volume_.tree;
  if (damage_.salvaging() && !tree.Exists(record.directory)) {
    TRY(damage_.Report("directory {} is lost; a new one takes its names", record.directory));
    TRY(tree.Apply(StandInDirectory({record.directory, shm::kRoot.generation}), {}));
  }
  if (!tree.Exists(record.inode)) {
    damage_.lost_names.push_back({record.directory, record.inode, std::string(name)});
  }
  return tree.Apply(record, name);
}

Status Replay::Apply(const FreeRecord& record, std::string_view tail) {
  TRY(volume_.tree.Apply(record, tail));
  volume_.layouts.edit(record.inode)->Clear(unused_blocks_);
  unused_blocks_.clear();
  Revoke(record.inode, 0, UINT32_MAX);
  damage_.hurt_inodes.erase(record.inode);
  return {};
}

Status Replay::Apply(const HeadRecord& record, std::string_view /*tail*/) {
  const uint32_t end = record.first_page + record.pages;
  if (!volume_.tree.IsRegular(record.inode) || record.pages == 0 || end > kHeadPages ||
      record.block >= Layout::kEndBlock - kHeadPages) {
    return BadExtent(record.inode);
  }
  const Layouts::Edit layout = volume_.layouts.edit(record.inode);
  if (record.block == 0) {
    layout->Back(record.first_page, end);
  } else {
    layout->SetHeadRun(record.first_page, record.pages, record.block);
    Revoke(record.inode, record.first_page, end);
  }
  return {};
}

Status Replay::Apply(const ClusterRecord& record, std::string_view /*tail*/) {
  if (!volume_.tree.IsRegular(record.inode) || record.cluster == 0 ||
      record.cluster > UINT32_MAX / kClusterPages) {
    return BadExtent(record.inode);
  }
  // The slots below it take memory too, so they must be ones that the volume could have had.
  const uint64_t others =
      volume_.layouts.totals().charged_clusters - volume_.layouts[record.inode].charged_clusters();
  const Layouts::Edit layout = volume_.layouts.edit(record.inode);
  if (others + record.slot >= volume_.store.total_clusters() ||
      !layout->SetSlot(record.cluster, record.slot)) {
    return BadExtent(record.inode);
  }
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
  volume_.layouts.edit(record.inode)->Cut(record.first_page, record.end_page, unused_blocks_);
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

template <typename Body>
Status Replay::ApplyAs(const RawRecord& record) {
  Body body;
  std::string_view tail;
  if (!record.Split(body, tail)) return {EUCLEAN, "a record is too short"};
  return Apply(body, tail);
}

Status Replay::Apply(const RawRecord& record) {
  switch (record.kind) {
    case RecordKind::kInode:
      return ApplyAs<InodeRecord>(record);
    case RecordKind::kFree:
      return ApplyAs<FreeRecord>(record);
    case RecordKind::kLink:
      return ApplyAs<LinkRecord>(record);
    case RecordKind::kUnlink:
      return ApplyAs<UnlinkRecord>(record);
    case RecordKind::kRename:
      return ApplyAs<RenameRecord>(record);
    case RecordKind::kXattr:
      return ApplyAs<XattrRecord>(record);
    case RecordKind::kHead:
      return ApplyAs<HeadRecord>(record);
    case RecordKind::kCluster:
      return ApplyAs<ClusterRecord>(record);
    case RecordKind::kCut:
      return ApplyAs<CutRecord>(record);
    case RecordKind::kData:
      return ApplyAs<DataRecord>(record);
  }
  return {EUCLEAN, "a record is of no known kind"};
}

Status Replay::ApplyAll(std::string_view records, std::string* metadata) {
  while (!records.empty()) {
    const std::string_view before = records;
    const std::optional<RawRecord> record = RawRecord::Take(records);
    if (!record) return damage_.Report("a record is cut short");
    if (const Status applied = Apply(*record); !applied.ok()) {
      TRY(damage_.Report("{}", applied.message()));
    } else if (metadata != nullptr && record->kind != RecordKind::kData) {
      metadata->append(before.substr(0, before.size() - records.size()));
    }
  }
  return {};
}

}  // namespace evfs::fs
