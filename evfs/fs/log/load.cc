#include "evfs/fs/log/load.h"

#include <algorithm>
#include <map>
#include <set>

#include "evfs/base/page_buffer.h"
#include "evfs/fs/repair/mender.h"

namespace evfs::fs {
namespace {

struct Labelled {
  Label label;
  BlobInfo blob;
};

// The store's blobs, by what they are for.
struct Census {
  std::optional<Labelled> super;
  // A migration makes a second.
  std::vector<BlobInfo> other_supers;
  std::optional<BlobInfo> journal;
  std::map<uint64_t, BlobInfo> checkpoints;
  std::vector<Labelled> packs;
  std::vector<Labelled> files;
  std::vector<BlobInfo> unknown;
};

Result<Census> TakeCensus(const BlobStore& store) {
  Census census;
  for (const BlobInfo& blob : store.List()) {
    const Label label = Label::Decode(blob.label).value_or(Label{});
    if (label.kind == BlobKind::kSuper && label.detail > kFormatVersion) {
      return Fail(EPROTO, "it has format version {} and this EvFS knows only {}", label.detail,
                  kFormatVersion);
    }
    if (label.kind == BlobKind::kSuper && blob.id == store.super_blob()) {
      census.super = {label, blob};
    } else if (label.kind == BlobKind::kSuper && blob.clusters == 0) {
      census.other_supers.push_back(blob);
    } else if (label.kind == BlobKind::kJournal && !census.journal && blob.clusters != 0 &&
               blob.clusters <= kMaxJournalClusters) {
      census.journal = blob;
    } else if (label.kind == BlobKind::kCheckpoint && !census.checkpoints.contains(label.number)) {
      census.checkpoints[label.number] = blob;
    } else if (label.kind == BlobKind::kPack) {
      census.packs.push_back({label, blob});
    } else if (label.kind == BlobKind::kFile) {
      census.files.push_back({label, blob});
    } else {
      census.unknown.push_back(blob);
    }
  }
  return census;
}

// Every segment names the volume too.
Task<Result<uint64_t>> FindVolumeId(BlobStore& store, const Census& census, Damage& damage) {
  if (census.super) co_return census.super->label.number;
  if (census.checkpoints.empty() || census.checkpoints.begin()->second.clusters == 0) {
    co_return Status(EMEDIUMTYPE, "it holds a Blobstore that EvFS did not make");
  }
  CO_TRY(damage.Report("the super blob is missing"));
  const PageBuffer page(kPageBytes);
  const iovec buffer = page.as_iovec();
  CO_TRY(co_await store.Read(census.checkpoints.begin()->second.id, 0, std::span(&buffer, 1)));
  SegmentHeader header;
  std::memcpy(&header, page.data(), sizeof(header));
  co_return header.volume_id;
}

// A file's blob names it. If no record does, the clusters are taken to lie in their usual order.
void ReviveOwner(Volume& volume, NodeId owner, uint32_t clusters, Damage& damage) {
  if (damage.stand_ins.contains(owner.inode) && volume.tree.IsRegular(owner.inode)) {
    if (owner.generation != 0) volume.tree.inode(owner.inode).generation = owner.generation;
  } else if (damage.has_gaps && MakeStandIn(volume.tree, owner, S_IFREG)) {
    damage.stand_ins.insert(owner.inode);
    damage.unsure_inodes.insert(owner.inode);
    const Layouts::Edit layout = volume.EditLayout(owner.inode);
    for (uint32_t slot = 0; slot < std::min(clusters, UINT32_MAX / kClusterPages); ++slot) {
      layout->ReplaySlot(slot + 1, slot);
      layout->AddValid(slot + 1, PageMask::Of(0, kClusterPages));
    }
  }
}

Status AdoptBlobs(const Census& census, Loaded& loaded, Damage& damage) {
  Volume& volume = *loaded.volume;
  std::vector<BlobInfo> misfits = census.unknown;
  loaded.strays = census.other_supers;
  for (const auto& [number, blob] : census.checkpoints) {
    if (number != loaded.log.location.anchor.checkpoint_number) loaded.strays.push_back(blob);
  }
  for (const auto& [label, blob] : census.packs) {
    if (!volume.packs.Adopt(label.number, blob)) misfits.push_back(blob);
  }
  for (const auto& [label, blob] : census.files) {
    const NodeId owner{static_cast<uint32_t>(label.number), label.detail};
    ReviveOwner(volume, owner, blob.clusters, damage);
    if (!volume.tree.Exists(owner) || !volume.tree.IsRegular(owner.inode)) {
      loaded.strays.push_back(blob);
    } else if (volume.LayoutOf(owner.inode).blob() || blob.clusters == 0) {
      misfits.push_back(blob);
    } else {
      volume.EditLayout(owner.inode)->SetBlob({{blob.id, static_cast<uint32_t>(blob.clusters)}});
    }
  }
  for (const BlobInfo& blob : misfits) {
    TRY(damage.Report("blob {:#x} leaks {} clusters: nothing can own it", blob.id, blob.clusters));
    loaded.strays.push_back(blob);
  }
  return {};
}

// A block that two files claim is taken from both, since either could show the other's bytes. But
// an unsure file yields to one that is not, since the record that freed the block may be lost.
Status ClaimBlocks(Volume& volume, Damage& damage) {
  std::set<uint32_t> bad_blocks;
  const auto for_each_valid = [&](bool unsure, auto visit) {
    for (uint32_t number = 1; number < volume.tree.end(); ++number) {
      if (damage.unsure_inodes.contains(number) != unsure) continue;
      const Layout& layout = volume.LayoutOf(number);
      for (auto cluster = layout.NextCluster(0); cluster;
           cluster = layout.NextCluster(*cluster + 1)) {
        layout.ForEachRun(*cluster, [&](uint32_t first, uint32_t pages, uint32_t block) {
          for (uint32_t index = 0; index < pages; ++index)
            visit(number, first + index, block + index);
        });
      }
    }
  };
  const auto claim = [&](uint32_t /*number*/, uint32_t /*page*/, uint32_t block) {
    const auto is_shared = [&] {
      const BlobAddress address = volume.packs.Locate(block);
      return damage.shared_clusters.contains({address.blob, address.offset_bytes / kClusterBytes});
    };
    if (!volume.packs.Claim(block) || (!damage.shared_clusters.empty() && is_shared()))
      bad_blocks.insert(block);
  };
  const auto give_up = [&](uint32_t number, uint32_t page) {
    volume.EditLayout(number)->SetBlocks(page, 1, 0, false);
    damage.hurt_inodes.insert(number);
  };
  for_each_valid(false, claim);
  if (!damage.unsure_inodes.empty()) {
    for_each_valid(true, [&](uint32_t number, uint32_t page, uint32_t block) {
      if (volume.packs.IsTaken(block)) give_up(number, page);
    });
    for_each_valid(true, claim);
  }
  if (bad_blocks.empty()) return {};
  TRY(damage.Report("{} blocks have two owners or lie in no pack", bad_blocks.size()));
  for (const bool unsure : {false, true}) {
    for_each_valid(unsure, [&](uint32_t number, uint32_t page, uint32_t block) {
      if (bad_blocks.contains(block)) give_up(number, page);
    });
  }
  for (const uint32_t block : bad_blocks) {
    if (volume.packs.IsTaken(block)) volume.packs.Free(block);
  }
  return {};
}

// Unused slots take memory too, so all files together may have no more than the volume could.
Status CheckSlots(Volume& volume, uint32_t number, uint64_t& room_clusters, Damage& damage) {
  const Layout& layout = volume.LayoutOf(number);
  const Layout::Blob blob = layout.blob().value_or(Layout::Blob{});
  std::vector<uint32_t> missing =
      volume.EditLayout(number)->IndexSlots(std::max<uint64_t>(room_clusters, blob.clusters));
  room_clusters -= std::min<uint64_t>(room_clusters, layout.slot_end());
  for (auto cluster = layout.NextCluster(0); cluster; cluster = layout.NextCluster(*cluster + 1)) {
    const std::optional<uint32_t> slot = layout.slot(*cluster);
    const bool gone =
        slot && (*slot >= blob.clusters || damage.shared_clusters.contains({blob.id, *slot}));
    if (gone && !layout.valid(*cluster).empty()) missing.push_back(*cluster);
  }
  if (missing.empty()) return {};
  TRY(damage.Report("inode {} lacks {} clusters of its blob", number, missing.size()));
  damage.hurt_inodes.insert(number);
  std::vector<uint32_t> no_blocks;
  for (const uint32_t cluster : missing) {
    volume.EditLayout(number)->Cut(cluster * kClusterPages, EndOfCluster(cluster), no_blocks);
  }
  return {};
}

Status CheckInodes(Volume& volume, Damage& damage) {
  const Tree& tree = volume.tree;
  uint64_t room_clusters = volume.store.total_clusters();
  if (!tree.Exists(shm::kRoot)) TRY(damage.Report("the root directory is missing"));
  for (uint32_t number = 1; number < tree.end(); ++number) {
    if (volume.LayoutOf(number).used_slots() != 0)
      TRY(CheckSlots(volume, number, room_clusters, damage));
    if (tree.Exists(number) && tree.inode(number).links == 0 &&
        tree.inode(number).first_child != 0) {
      TRY(damage.Report("directory {} holds names but has none", number));
    }
  }
  return ClaimBlocks(volume, damage);
}

}  // namespace

std::vector<std::string> DescribeMendedPages(const LogState& log) {
  std::vector<std::string> lines;
  lines.reserve(log.mended_pages.size());
  for (const SegmentReader::MendedPage& mended : log.mended_pages) {
    lines.push_back(
        fmt::format("page {} of the checkpoint is bad, but its parity restores it", mended.page));
  }
  return lines;
}

Task<Result<Loaded>> Load(BlobStore& store, VolumeOptions options, Damage& damage,
                          const Progress& progress) {
  CO_TRY_ASSIGN(const Census census, TakeCensus(store));
  LogLocation location;
  CO_TRY_ASSIGN(location.volume_id, co_await FindVolumeId(store, census, damage));
  if (census.journal) {
    location.journal = census.journal->id;
    location.journal_pages = census.journal->clusters * kClusterPages;
  } else {
    CO_TRY(damage.Report("the journal is missing"));
  }

  Loaded loaded;

  CO_TRY_ASSIGN(loaded.volume, Volume::Create(store, options, location.volume_id));
  if (census.super) {
    loaded.format_version = census.super->label.detail;
    loaded.volume->label = census.super->blob.label.substr(sizeof(Label));
  }
  Replay replay(*loaded.volume, damage);
  CO_TRY_ASSIGN(loaded.log, co_await ReadLog(*loaded.volume, location, census.checkpoints, replay,
                                             damage, progress));
  loaded.data = std::move(replay.data());
  CO_TRY(AdoptBlobs(census, loaded, damage));
  loaded.volume->tree.FinishReplay();
  CO_TRY(CheckInodes(*loaded.volume, damage));
  loaded.volume->CountLayouts();
  co_return loaded;
}

}  // namespace evfs::fs
