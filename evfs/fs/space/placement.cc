#include "evfs/fs/space/placement.h"

#include <algorithm>
#include <functional>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/slice.h"

namespace evfs::fs {
namespace {

// The most clusters that get slots before they are written.
constexpr uint32_t kAheadClusters = 1024;

// A slot must waste no more than an eighth of the cluster, or of the file.
bool DeservesSlot(const Layout& layout, uint32_t cluster) {
  constexpr uint32_t kShare = 8;
  if (cluster == 0 || layout.slot(cluster) || layout.CountRuns(cluster) != 0) return false;
  return layout.backed(cluster).count() >= kClusterPages - kClusterPages / kShare ||
         (cluster >= kShare && layout.backed_prefix_pages() > cluster * kClusterPages);
}

void AddSlotsAhead(const Layout& layout, uint32_t first, std::vector<uint32_t>& clusters) {
  for (auto next = layout.NextCluster(first); next && *next - first < kAheadClusters;
       next = layout.NextCluster(*next + 1)) {
    if (DeservesSlot(layout, *next)) clusters.push_back(*next);
  }
}

}  // namespace

BlobAddress LocatePage(const Layout& layout, const Packs& packs, uint32_t page) {
  const std::optional<uint32_t> slot = layout.slot(page / kClusterPages);
  if (!slot) return packs.Locate(layout.block(page));
  return {layout.blob()->id, *slot * kClusterBytes + page % kClusterPages * kPageBytes};
}

void Placement::NoteIfScattered(ClusterId id) {
  constexpr uint32_t kMaxRuns = 8;
  const Layout& layout = parts_.layouts[id.inode];
  if (id.cluster != 0 && layout.backed(id.cluster).count() >= kClusterPages / 2 &&
      layout.CountRuns(id.cluster) > kMaxRuns) {
    scattered_.insert(id);
  }
}

Task<Status> Placement::AssignBlocks(File& file, std::span<const uint32_t> pages) {
  const Layout& layout = parts_.layouts[file.number];
  std::vector<uint32_t> lacking;
  for (const uint32_t page : pages) {
    if (!layout.slot(page / kClusterPages) && layout.block(page) == 0) lacking.push_back(page);
  }
  Slice slice;
  for (size_t done = 0; done < lacking.size();) {
    CO_TRY_ASSIGN(const Packs::Run run, co_await AllocateBlocks(lacking.size() - done));
    for (uint32_t i = 0; i < run.pages; ++i) {
      const uint32_t page = lacking[done++];
      parts_.layouts.edit(file.number)->SetBlocks(page, 1, run.block + i, false);
      if (done == lacking.size() || lacking[done] / kClusterPages != page / kClusterPages) {
        NoteIfScattered({file.number, page / kClusterPages});
      }
    }
    co_await slice.Spend(run.pages);
  }
  co_return Status();
}

void Placement::SetBlob(File& file, Layout::Blob blob) {
  parts_.layouts.edit(file.number)
      ->SetBlob(blob.clusters != 0 ? std::optional(blob) : std::nullopt);
  parts_.quota.Report();
}

Task<Status> Placement::GrowBlob(File& file, uint32_t clusters) {
  const Layout::Blob old = parts_.layouts[file.number].blob().value_or(Layout::Blob{});
  const auto grow = [owner = file.id(), old, clusters](Allocator& first) {
    return first.GrowBlob(owner, old, clusters);
  };
  CO_TRY_ASSIGN(const Layout::Blob blob, co_await parts_.allocator.Ask(grow));
  SetBlob(file, blob);
  const uint32_t added = blob.clusters - old.clusters;
  if (added != 0) parts_.allocator.Tell([added](Allocator& first) { first.NoteReported(added); });
  co_return Status();
}

Task<Status> Placement::FitBlob(File& file) {
  const Layout& layout = parts_.layouts[file.number];
  const Layout::Blob old = layout.blob().value_or(Layout::Blob{});
  if (old.clusters == layout.slot_end()) co_return Status();
  CO_TRY(co_await parts_.journal.PassBarrier(file));
  const auto resize = [owner = file.id(), old, clusters = layout.slot_end()](Allocator& first) {
    return first.ResizeBlob(owner, old, clusters);
  };
  CO_TRY_ASSIGN(const Layout::Blob blob, co_await parts_.allocator.Ask(resize));
  SetBlob(file, blob);
  co_return Status();
}

// Each is logged at once, or a replay could find both its pages and its slot counted.
Task<Status> Placement::GiveSlots(File& file, std::vector<uint32_t> clusters) {
  const Layout& layout = parts_.layouts[file.number];
  std::vector<uint32_t> no_blocks;
  for (size_t done = 0; done < clusters.size(); ++done) {
    if (!layout.FreeSlot()) {
      if (clusters.size() < kAheadClusters) AddSlotsAhead(layout, clusters.back() + 1, clusters);
      parts_.quota.Report();
      CO_TRY(co_await GrowBlob(file, clusters.size() - done));
    }
    const std::optional<uint32_t> slot = layout.FreeSlot();
    if (!slot) break;
    parts_.layouts.edit(file.number)->TakeFreeSlot(clusters[done], no_blocks);
    parts_.journal.Append(ClusterRecord{file.number, clusters[done], *slot, 0, {}});
  }
  PublishBackedPrefix(file);
  parts_.quota.Report();
  co_return Status();
}

Task<Status> Placement::GiveSlotsAhead(File& file, uint32_t first) {
  CO_TRY(co_await parts_.journal.PassBarrier(file));
  std::vector<uint32_t> clusters;
  AddSlotsAhead(parts_.layouts[file.number], first, clusters);
  co_return co_await GiveSlots(file, std::move(clusters));
}

void Placement::NotePackedWritten(File& file, uint32_t first, uint32_t end) {
  const Layouts::Edit layout = parts_.layouts.edit(file.number);
  while (first < end) {
    const uint32_t block = layout->block(first);
    uint32_t pages = 0;
    bool news = false;
    for (; first + pages < end && layout->block(first + pages) == block + pages; ++pages) {
      news |= parts_.dirty.NoteInPlace(file.number, first + pages);
      news |= !layout->IsValid(first + pages);
    }
    if (news) {
      layout->SetBlocks(first, pages, block, true);
      parts_.journal.AppendAfterData(PackedRecord::Of(file.number, block, first, pages));
    }
    first += pages;
  }
}

void Placement::NoteSlotWritten(File& file, uint32_t first, uint32_t end) {
  const uint32_t number = first / kClusterPages;
  const Layout& layout = parts_.layouts[file.number];
  ClusterRecord record{file.number, number, *layout.slot(number), 0, {}};
  for (uint32_t page = first; page < end; ++page) {
    if (parts_.dirty.NoteInPlace(file.number, page) || !layout.IsValid(page)) {
      record.written.Add(page % kClusterPages);
    }
  }
  if (record.written.empty()) return;
  parts_.layouts.edit(file.number)->AddValid(number, record.written);
  parts_.journal.AppendAfterData(record);
}

bool Placement::TryBack(File& file, uint32_t first, uint32_t end, Space::Claim claim) {
  const Layout& layout = parts_.layouts[file.number];
  if (first >= end || end <= layout.backed_prefix_pages()) return true;
  const uint64_t holes = layout.CountHoles(first, end);
  if (!parts_.quota.TryTake(holes, claim)) return false;
  if (holes != 0) BackUnchecked(file, first, end);
  return true;
}

Task<Status> Placement::Back(File& file, uint32_t first, uint32_t end, Space::Claim claim) {
  constexpr uint64_t kSmallPages = 16;
  if (TryBack(file, first, end, claim)) co_return Status();
  const uint64_t holes = parts_.layouts[file.number].CountHoles(first, end);
  if (claim == Space::Claim::kNew && (holes > kSmallPages || file.dirty.outgrew_journal())) {
    claim = Space::Claim::kBulk;
  }
  const Status taken = co_await parts_.quota.Take(holes, claim);
  if (taken.ok()) BackUnchecked(file, first, end);
  parts_.quota.Report();
  // A slot may have backed them meanwhile.
  co_return parts_.layouts[file.number].CountHoles(first, end) == 0 ? Status() : taken;
}

void Placement::BackUnchecked(File& file, uint32_t first, uint32_t end) {
  parts_.layouts.edit(file.number)->Back(first, end);
  PublishBackedPrefix(file);
}

void Placement::PublishBackedPrefix(File& file) {
  const uint32_t pages =
      file.cuts.pending_ == 0 ? parts_.layouts[file.number].backed_prefix_pages() : 0;
  if (file.inode.backed_prefix_pages != pages) file.inode.backed_prefix_pages = pages;
}

Placement::PendingCut::PendingCut(Placement& placement, File& file)
    : placement_(placement), file_(file) {
  ++file.cuts.pending_;
  placement.PublishBackedPrefix(file);
  if (file.inode.backed_pages != 0 || !file.chain.idle()) placement.parts_.view.BumpWriterEpoch();
}

Placement::PendingCut::~PendingCut() {
  --file_.cuts.pending_;
  placement_.PublishBackedPrefix(file_);
}

Task<Status> Placement::AssignPlaces(File& file, std::span<const uint32_t> pages) {
  if (pages.empty()) co_return Status();
  CO_TRY(co_await parts_.journal.PassBarrier(file));
  std::vector<uint32_t> clusters;
  for (auto next = pages.begin(); next != pages.end();) {
    const uint32_t cluster = *next / kClusterPages;
    if (DeservesSlot(parts_.layouts[file.number], cluster)) clusters.push_back(cluster);
    next = std::lower_bound(next, pages.end(), EndOfCluster(cluster));
  }
  if (!clusters.empty()) CO_TRY(co_await GiveSlots(file, std::move(clusters)));
  co_return co_await AssignBlocks(file, pages);
}

void Placement::NoteWritten(File& file, uint32_t first, uint32_t end) {
  parts_.journal.NoteDataWritten();
  while (first < end) {
    const uint32_t stop = std::min(end, EndOfCluster(first / kClusterPages));
    parts_.layouts[file.number].slot(first / kClusterPages) ? NoteSlotWritten(file, first, stop)
                                                            : NotePackedWritten(file, first, stop);
    first = stop;
  }
}

void Placement::CutPages(File& file, uint32_t first, uint32_t end) {
  if (first >= end) return;
  file.inode.cuts += 1;
  parts_.dirty.Discard(file, first, end);
  if (file.inode.backed_pages == 0) return;

  std::vector<uint32_t> blocks;
  parts_.layouts.edit(file.number)->Cut(first, end, blocks);
  parts_.journal.Append(CutRecord{file.number, first, end});
  parts_.journal.SetBarrier(file);
  Release(std::move(blocks));
}

void Placement::Release(std::vector<uint32_t> blocks) {
  parts_.releases.TellLater([blocks = std::move(blocks)](ReleaseQueue& releases) mutable {
    releases.Add(std::move(blocks), std::nullopt);
  });
  parts_.quota.Report();
}

Task<> Placement::CutMost(File& file, uint32_t first, uint32_t end) {
  const Layout& layout = parts_.layouts[file.number];
  const TransferGate::Pass no_fills = file.gate.Enter(TransferGate::kMove);
  while (first < end) {
    const std::optional<uint32_t> last = layout.PreviousCluster(DivideUp(end, kClusterPages));
    std::optional<uint32_t> cluster = last;
    for (uint32_t count = 1; cluster && count < kClustersPerCut; ++count)
      cluster = layout.PreviousCluster(*cluster);
    if (!cluster || *cluster * kClusterPages <= first) break;
    CutPages(file, *cluster * kClusterPages, std::min(end, EndOfCluster(*last)));
    end = *cluster * kClusterPages;
    co_await LaterTurn();
  }
}

}  // namespace evfs::fs
