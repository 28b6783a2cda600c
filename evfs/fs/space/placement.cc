#include "evfs/fs/space/placement.h"

#include <algorithm>
#include <functional>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"

namespace evfs::fs {
namespace {

constexpr uint32_t kMaxSlackClusters = 64;

// On the first poller. Gives the blob as it then is.
Task<Result<std::optional<Layout::Blob>>> Resize(BlobStore& store, shm::NodeId owner,
                                                 std::optional<Layout::Blob> blob,
                                                 uint32_t clusters) {
  if (!blob) {
    const Label label{BlobKind::kFile, owner.generation, owner.inode};
    CO_TRY_ASSIGN(const BlobId id, co_await store.Create(label.Encode(), clusters));
    blob = {id, clusters};
  } else if (clusters != 0) {
    CO_TRY(co_await store.Resize(blob->id, clusters));
    blob->clusters = clusters;
  } else {
    CO_TRY(co_await store.Delete(blob->id));
    blob.reset();
  }
  co_return blob;
}

// On the first poller. Nothing else counts the slack until the resize is over.
uint32_t SetSlackAside(Space& space, uint32_t clusters) {
  if (!space.Fits({.clusters = clusters}, Space::Claim::kNew)) return 0;
  space.leaving().clusters += clusters;
  return clusters;
}

}  // namespace

Task<Status> Placement::AssignBlocks(File& file, std::span<const uint32_t> pages) {
  const Layout& layout = parts_.layouts[file.number];
  std::vector<uint32_t> lacking;
  for (const uint32_t page : pages) {
    if (page >= kHeadPages) break;
    if (layout.head(page).block == 0) lacking.push_back(page);
  }
  for (size_t done = 0; done < lacking.size();) {
    const auto allocate = [count = lacking.size() - done](Packs& packs) {
      return packs.Allocate(count);
    };
    CO_TRY_ASSIGN(const Packs::Run run, co_await parts_.packs.Ask(allocate));
    const Layouts::Edit edit = parts_.layouts.edit(file.number);
    for (uint32_t i = 0; i < run.pages; ++i) {
      edit->SetHead(lacking[done++], {.block = run.block + i, .backed = true});
    }
  }
  co_return Status();
}

Task<Status> Placement::ResizeBlob(File& file, uint32_t clusters) {
  const auto resize = [owner = file.id(), old = parts_.layouts[file.number].blob(),
                       clusters](BlobStore& store) { return Resize(store, owner, old, clusters); };
  CO_TRY_ASSIGN(const std::optional<Layout::Blob> blob, co_await parts_.store.Ask(resize));
  parts_.layouts.edit(file.number)->SetBlob(blob);
  parts_.quota.Report();
  co_return Status();
}

// A resize costs several flushes, so a growing file gets more than it needs.
Task<Status> Placement::GrowBlob(File& file) {
  const Layout& layout = parts_.layouts[file.number];
  const uint32_t needed = layout.slot_end();
  if (needed <= layout.blob().value_or(Layout::Blob{}).clusters) co_return Status();
  const uint32_t slack = co_await parts_.space.Ask([needed](Space& space) {
    return Finished(SetSlackAside(space, std::min(needed / 4, kMaxSlackClusters)));
  });
  const Status status = co_await ResizeBlob(file, needed + slack);
  parts_.space.TellLater([slack](Space& space) { space.leaving().clusters -= slack; });
  co_return status;
}

void Placement::NoteHeadWritten(File& file, uint32_t first, uint32_t end) {
  const Layouts::Edit layout = parts_.layouts.edit(file.number);
  while (first < end) {
    const uint32_t block = layout->head(first).block;
    uint32_t pages = 0;
    bool news = false;
    for (; first + pages < end && layout->head(first + pages).block == block + pages; ++pages) {
      news |= parts_.dirty.NoteInPlace(file.number, first + pages);
      news |= !layout->head(first + pages).valid;
    }
    if (news) {
      layout->SetHeadRun(first, pages, block);
      parts_.journal.AppendAfterData(HeadRecord{file.number, block, static_cast<uint16_t>(first),
                                                static_cast<uint16_t>(pages)});
    }
    first += pages;
  }
}

void Placement::NoteClusterWritten(File& file, uint32_t first, uint32_t end) {
  const uint32_t number = first / kClusterPages;
  const Layout::Cluster& cluster = parts_.layouts[file.number].clusters().at(number);
  ClusterRecord record{file.number, number, cluster.slot, 0, {}};
  for (uint32_t page = first; page < end; ++page) {
    if (parts_.dirty.NoteInPlace(file.number, page) || !cluster.valid.Has(page % kClusterPages)) {
      record.written.Add(page % kClusterPages);
    }
  }
  if (record.written.empty()) return;
  parts_.layouts.edit(file.number)->AddValid(number, record.written);
  parts_.journal.AppendAfterData(record);
}

Task<Status> Placement::CopyCluster(BlobId blob, uint32_t from, uint32_t to) {
  const PageBuffer buffer(kClusterBytes);
  const iovec whole = buffer.as_iovec();
  CO_TRY(co_await parts_.data.Read(blob, from * kClusterBytes, std::span(&whole, 1)));
  co_return co_await parts_.data.Write(blob, to * kClusterBytes, std::span(&whole, 1));
}

// Moves the clusters in the highest slots into the unused ones below.
Task<Status> Placement::FillUnusedSlots(File& file) {
  const Layout& layout = parts_.layouts[file.number];
  std::vector<std::pair<uint32_t, uint32_t>> by_slot;
  for (const auto& [number, cluster] : layout.clusters())
    by_slot.emplace_back(cluster.slot, number);
  std::ranges::sort(by_slot, std::greater());

  for (const auto& [from, number] : by_slot) {
    const std::optional<uint32_t> to = parts_.layouts.edit(file.number)->BorrowSlot();
    if (!to) break;
    const PageMask valid = layout.clusters().at(number).valid;
    Status copied;
    if (*to < from && !valid.empty()) {
      copied = co_await CopyCluster(layout.blob()->id, from, *to);
    }
    const Layouts::Edit edit = parts_.layouts.edit(file.number);
    edit->ReturnSlot(*to);
    if (*to > from || !copied.ok()) co_return copied;
    EVFS_CHECK(edit->SetSlot(number, *to));
    file.inode.cuts += 1;
    parts_.journal.NoteDataWritten();
    parts_.journal.AppendAfterData(ClusterRecord{file.number, number, *to, 1, valid});
    parts_.journal.SetBarrier(file);
  }
  co_return Status();
}

BlobAddress Placement::Locate(const File& file, uint32_t page) {
  const Layout& layout = parts_.layouts[file.number];
  if (page < kHeadPages) {
    const uint32_t block = layout.head(page).block;
    return {parts_.pack_blobs[block / kPackPages], block % kPackPages * kPageBytes};
  }
  const uint32_t slot = layout.clusters().at(page / kClusterPages).slot;
  return {layout.blob()->id, slot * kClusterBytes + page % kClusterPages * kPageBytes};
}

bool Placement::TryBack(File& file, uint32_t first, uint32_t end, Space::Claim claim) {
  const Layout& layout = parts_.layouts[file.number];
  if (first >= end || end <= layout.backed_prefix_pages()) return true;
  if (end - first == 1 && layout.IsBacked(first)) return true;
  if (!parts_.quota.TryTake(layout.NeedFor(first, end), claim)) return false;
  BackUnchecked(file, first, end);
  return true;
}

Task<Status> Placement::Back(File& file, uint32_t first, uint32_t end, Space::Claim claim) {
  const Layout& layout = parts_.layouts[file.number];
  while (!TryBack(file, first, end, claim)) {
    const Layout::Need need = layout.NeedFor(first, end);
    CO_TRY(co_await parts_.quota.Take(need, claim));
    // Its blob may have been trimmed meanwhile.
    if (layout.NeedFor(first, end).clusters <= need.clusters) BackUnchecked(file, first, end);
    parts_.quota.Report();
  }
  co_return Status();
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
  if (pages.front() < kHeadPages) CO_TRY(co_await AssignBlocks(file, pages));
  if (pages.back() >= kHeadPages) CO_TRY(co_await GrowBlob(file));
  co_return Status();
}

void Placement::NoteWritten(File& file, uint32_t first, uint32_t end) {
  parts_.journal.NoteDataWritten();
  while (first < end) {
    const uint32_t stop = std::min<uint64_t>(end, RoundDown(first, kClusterPages) + kClusterPages);
    first < kHeadPages ? NoteHeadWritten(file, first, stop) : NoteClusterWritten(file, first, stop);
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
  parts_.releases.TellLater([blocks = std::move(blocks)](ReleaseQueue& releases) mutable {
    releases.Add(std::move(blocks), std::nullopt);
  });
  parts_.quota.Report();
}

Task<Status> Placement::TrimAll() {
  const auto has_slack = [this](const File& file) {
    return parts_.layouts[file.number].has_slack();
  };
  for (const FileUse& file : parts_.files.Select(has_slack)) {
    const Mutex::Guard held = co_await file->flush.Lock();
    CO_TRY(co_await Trim(*file));
  }
  parts_.quota.Report();
  co_return Status();
}

Task<Status> Placement::Trim(File& file) {
  const Layout& layout = parts_.layouts[file.number];
  if (layout.slot_end() > layout.clusters().size()) {
    CO_TRY(co_await parts_.journal.PassBarrier(file));
    const TransferGate::Pass move = file.gate.Enter(TransferGate::kMove);
    co_await file.gate.Await(TransferGate::kNoTransfers);
    CO_TRY(co_await FillUnusedSlots(file));
  }
  if (!layout.blob() || layout.blob()->clusters <= layout.slot_end()) co_return Status();
  CO_TRY(co_await parts_.journal.PassBarrier(file));
  co_return co_await ResizeBlob(file, std::min(layout.slot_end(), layout.blob()->clusters));
}

}  // namespace evfs::fs
