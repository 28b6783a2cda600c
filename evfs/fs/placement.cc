#include "evfs/fs/placement.h"

#include <algorithm>
#include <functional>

#include "evfs/base/page_buffer.h"

namespace evfs::fs {
namespace {

constexpr uint32_t kMaxSlackClusters = 64;

Task<Status> AssignBlocks(Volume& volume, File& file, std::span<const uint32_t> pages) {
  const Layout& layout = volume.layouts[file.number];
  std::vector<uint32_t> lacking;
  for (const uint32_t page : pages) {
    if (page >= kHeadPages) break;
    if (layout.head(page).block == 0) lacking.push_back(page);
  }
  for (size_t done = 0; done < lacking.size();) {
    CO_TRY_ASSIGN(const Packs::Run run, co_await volume.packs.Allocate(lacking.size() - done));
    const Layouts::Edit edit = volume.layouts.edit(file.number);
    for (uint32_t i = 0; i < run.pages; ++i) {
      edit->SetHead(lacking[done++], {.block = run.block + i, .backed = true});
    }
  }
  co_return Status();
}

Task<Status> ResizeBlob(Volume& volume, File& file, uint32_t clusters) {
  std::optional<Layout::Blob> blob = volume.layouts[file.number].blob();
  if (!blob) {
    const Label label{BlobKind::kFile, file.inode.generation, file.number};
    CO_TRY_ASSIGN(const BlobId id, co_await volume.store.Create(label.Encode(), clusters));
    blob = {id, clusters};
  } else if (clusters != 0) {
    CO_TRY(co_await volume.store.Resize(blob->id, clusters));
    blob->clusters = clusters;
  } else {
    CO_TRY(co_await volume.store.Delete(blob->id));
    blob.reset();
  }
  volume.layouts.edit(file.number)->SetBlob(blob);
  co_return Status();
}

// A resize costs several flushes, so a growing file gets more than it needs.
Task<Status> GrowBlob(Volume& volume, File& file) {
  const Layout& layout = volume.layouts[file.number];
  const uint32_t needed = layout.slot_end();
  if (needed <= layout.blob().value_or(Layout::Blob{}).clusters) co_return Status();
  uint32_t slack = std::min(needed / 4, kMaxSlackClusters);
  if (!volume.space.Fits({.clusters = slack}, Space::Claim::kNew)) slack = 0;
  // Nothing else counts the slack until the resize is over.
  volume.space.leaving().clusters += slack;
  const Status status = co_await ResizeBlob(volume, file, needed + slack);
  volume.space.leaving().clusters -= slack;
  co_return status;
}

// Whether the journal held data for the page, which it no longer needs to.
bool ClearJournalled(Volume& volume, uint32_t inode, uint32_t page) {
  if (volume.journalled_pages.erase({inode, page}) == 0) return false;
  volume.cache.page(volume.cache.Find(inode, page)).journalled = false;
  return true;
}

void NoteHeadWritten(Volume& volume, File& file, uint32_t first, uint32_t end) {
  const Layouts::Edit layout = volume.layouts.edit(file.number);
  while (first < end) {
    const uint32_t block = layout->head(first).block;
    uint32_t pages = 0;
    bool news = false;
    for (; first + pages < end && layout->head(first + pages).block == block + pages; ++pages) {
      news |= ClearJournalled(volume, file.number, first + pages);
      news |= !layout->head(first + pages).valid;
    }
    if (news) {
      layout->SetHeadRun(first, pages, block);
      volume.journal.Append(HeadRecord{file.number, block, static_cast<uint16_t>(first),
                                       static_cast<uint16_t>(pages)});
      volume.journal.NoteDataExposed();
    }
    first += pages;
  }
}

void NoteClusterWritten(Volume& volume, File& file, uint32_t first, uint32_t end) {
  const uint32_t number = first / kClusterPages;
  const Layout::Cluster& cluster = volume.layouts[file.number].clusters().at(number);
  ClusterRecord record{file.number, number, cluster.slot, 0, {}};
  for (uint32_t page = first; page < end; ++page) {
    if (ClearJournalled(volume, file.number, page) || !cluster.valid.Has(page % kClusterPages)) {
      record.written.Add(page % kClusterPages);
    }
  }
  if (record.written.empty()) return;
  volume.layouts.edit(file.number)->AddValid(number, record.written);
  volume.journal.Append(record);
  volume.journal.NoteDataExposed();
}

Task<Status> CopyCluster(Volume& volume, BlobId blob, uint32_t from, uint32_t to) {
  const PageBuffer buffer(kClusterBytes);
  const iovec whole = buffer.as_iovec();
  CO_TRY(co_await volume.store.Read(blob, from * kClusterBytes, std::span(&whole, 1)));
  co_return co_await volume.store.Write(blob, to * kClusterBytes, std::span(&whole, 1));
}

// Moves the clusters in the highest slots into the unused ones below.
Task<Status> FillUnusedSlots(Volume& volume, File& file) {
  const Layout& layout = volume.layouts[file.number];
  std::vector<std::pair<uint32_t, uint32_t>> by_slot;
  for (const auto& [number, cluster] : layout.clusters())
    by_slot.emplace_back(cluster.slot, number);
  std::ranges::sort(by_slot, std::greater());

  for (const auto& [from, number] : by_slot) {
    const std::optional<uint32_t> to = volume.layouts.edit(file.number)->BorrowSlot();
    if (!to) break;
    const PageMask valid = layout.clusters().at(number).valid;
    Status copied;
    if (*to < from && !valid.empty()) {
      copied = co_await CopyCluster(volume, layout.blob()->id, from, *to);
    }
    const Layouts::Edit edit = volume.layouts.edit(file.number);
    edit->ReturnSlot(*to);
    if (*to > from || !copied.ok()) co_return copied;
    EVFS_CHECK(edit->SetSlot(number, *to));
    volume.journal.NoteDataWritten();
    volume.journal.Append(ClusterRecord{file.number, number, *to, 1, valid});
    volume.journal.NoteDataExposed();
    file.barrier = volume.journal.appended();
  }
  co_return Status();
}

}  // namespace

Place Locate(Volume& volume, const File& file, uint32_t page) {
  const Layout& layout = volume.layouts[file.number];
  if (page < kHeadPages) {
    const uint32_t block = layout.head(page).block;
    return {volume.packs.BlobOf(block), block % kPackPages * kPageBytes};
  }
  const uint32_t slot = layout.clusters().at(page / kClusterPages).slot;
  return {layout.blob()->id, slot * kClusterBytes + page % kClusterPages * kPageBytes};
}

bool TryBack(Volume& volume, File& file, uint32_t first, uint32_t end, Space::Claim claim) {
  const Layout& layout = volume.layouts[file.number];
  if (first >= end || end <= layout.dense_pages()) return true;
  if (end - first == 1 && layout.IsBacked(first)) return true;
  const Layout::Need need = layout.NeedFor(first, end);
  if (need.head_pages + need.clusters != 0 && !volume.space.Fits(need, claim)) return false;
  volume.layouts.edit(file.number)->Back(first, end);
  PublishDensePages(volume, file);
  return true;
}

void PublishDensePages(Volume& volume, File& file) {
  const uint32_t pages = file.cuts_pending == 0 ? volume.layouts[file.number].dense_pages() : 0;
  if (file.inode.dense_pages != pages) file.inode.dense_pages = pages;
}

Task<Status> AssignPlaces(Volume& volume, File& file, std::span<const uint32_t> pages) {
  if (pages.empty()) co_return Status();
  CO_TRY(co_await volume.journal.CommitTo(file.barrier));
  if (pages.front() < kHeadPages) CO_TRY(co_await AssignBlocks(volume, file, pages));
  if (pages.back() >= kHeadPages) CO_TRY(co_await GrowBlob(volume, file));
  co_return Status();
}

void NoteWritten(Volume& volume, File& file, uint32_t first, uint32_t end) {
  volume.journal.NoteDataWritten();
  while (first < end) {
    const uint32_t stop = std::min<uint64_t>(end, RoundDown(first, kClusterPages) + kClusterPages);
    (first < kHeadPages ? NoteHeadWritten : NoteClusterWritten)(volume, file, first, stop);
    first = stop;
  }
}

void CutPages(Volume& volume, File& file, uint32_t first, uint32_t end) {
  if (first >= end) return;
  for (const FrameId frame : volume.cache.FramesOf(file.number, first, end)) {
    ClearJournalled(volume, file.number, volume.cache.page_number(frame));
    volume.cache.Drop(frame);
  }
  volume.cache.room().WakeAll();
  const auto is_cut = [first, end](uint32_t page) { return page >= first && page < end; };
  std::erase_if(file.dirty_pages, is_cut);
  std::erase_if(file.unlogged_pages, is_cut);
  if (file.inode.backed_pages == 0) return;

  std::vector<uint32_t> blocks;
  volume.layouts.edit(file.number)->Cut(first, end, blocks);
  volume.journal.Append(CutRecord{file.number, first, end});
  file.barrier = volume.journal.appended();
  if (blocks.empty()) return;
  volume.space.leaving().head_pages += blocks.size();
  volume.releases.push_back({file.barrier, std::move(blocks), std::nullopt});
}

Task<Status> Trim(Volume& volume, File& file) {
  const Layout& layout = volume.layouts[file.number];
  if (layout.slot_end() > layout.clusters().size()) {
    CO_TRY(co_await volume.journal.CommitTo(file.barrier));
    file.moving = true;
    while (file.transfers != 0) co_await file.progress.Wait();
    const Status moved = co_await FillUnusedSlots(volume, file);
    file.moving = false;
    file.progress.WakeAll();
    CO_TRY(moved);
  }
  if (!layout.blob() || layout.blob()->clusters <= layout.slot_end()) co_return Status();
  CO_TRY(co_await volume.journal.CommitTo(file.barrier));
  co_return co_await ResizeBlob(volume, file, std::min(layout.slot_end(), layout.blob()->clusters));
}

}  // namespace evfs::fs
