#include "evfs/fs/space/mover.h"

#include <algorithm>
#include <numeric>

#include "evfs/base/slice.h"

namespace evfs::fs {
namespace {

// Few enough that a program's request does not queue behind many.
constexpr size_t kMaxRequests = 8;

std::vector<uint32_t> PagesIn(const Layout& layout, uint32_t cluster,
                              std::span<const uint32_t> packs) {
  std::vector<uint32_t> pages;
  layout.ForEachRun(cluster, [&](uint32_t first, uint32_t count, uint32_t block) {
    for (uint32_t index = 0; index < count;) {
      const bool inside = std::ranges::binary_search(packs, (block + index) / kPackPages);
      const uint32_t end =
          std::min<uint32_t>(count, RoundUp(block + index + 1, kPackPages) - block);
      for (; inside && index < end; ++index) pages.push_back(first + index);
      index = end;
    }
  });
  return pages;
}

// On the first poller. The pages have two places until their move is durable.
bool SetAside(Space& space, uint64_t pages) {
  if (!space.Fits({.pages = pages}, Space::Claim::kAllowance)) return false;
  space.leaving().pages += pages;
  return true;
}

}  // namespace

// One that has a layout is live.
FileUse Mover::Use(uint32_t inode) { return FileUse(parts_.files.OpenLive(inode)); }

Task<Status> Mover::Transfer(bool write, BlobAddress address, iovec buffer) {
  const std::span buffers(&buffer, 1);
  if (write) co_return co_await parts_.store.Write(address.blob, address.offset_bytes, buffers);
  co_return co_await parts_.store.Read(address.blob, address.offset_bytes, buffers);
}

// What the places of the valid ones hold.
Task<Status> Mover::Read(const File& file, std::span<const uint32_t> pages,
                         const PageBuffer& buffer) {
  const Layout& layout = parts_.layouts[file.number];
  TaskGroup reads;
  for (size_t done = 0, count = 1; done < pages.size(); done += std::exchange(count, 1)) {
    if (!layout.IsValid(pages[done])) continue;
    const BlobAddress start = parts_.placement.Locate(file, pages[done]);
    while (done + count < pages.size() && layout.IsValid(pages[done + count]) &&
           parts_.placement.Locate(file, pages[done + count]).Continues(start, count)) {
      ++count;
    }
    co_await reads.WaitForFewerThan(kMaxRequests);
    reads.Spawn(Transfer(false, start, {buffer.data() + done * kPageBytes, count * kPageBytes}));
  }
  co_return co_await reads.Join();
}

// Hold `flush`.
Task<Status> Mover::MoveToFreeSlot(File& file, uint32_t cluster) {
  const Layout& layout = parts_.layouts[file.number];
  CO_TRY(co_await parts_.journal.PassBarrier(file));
  const TransferGate::Pass move = file.gate.Enter(TransferGate::kMove);
  co_await file.gate.Await(TransferGate::kNoTransfers);
  const ClusterRecord record{file.number, cluster, *layout.FreeSlot(), 1, layout.valid(cluster)};
  if (!record.written.empty()) {
    const PageBuffer buffer(kClusterBytes);
    std::vector<uint32_t> pages(kClusterPages);
    std::iota(pages.begin(), pages.end(), cluster * kClusterPages);
    CO_TRY(co_await Read(file, pages, buffer));
    const BlobAddress to{layout.blob()->id, record.slot * kClusterBytes};
    CO_TRY(co_await Transfer(true, to, buffer.as_iovec()));
  }
  if (layout.slot(cluster)) parts_.journal.SetBarrier(file);
  std::vector<uint32_t> blocks;
  parts_.layouts.edit(file.number)->TakeFreeSlot(cluster, blocks);
  file.inode.cuts += 1;
  parts_.journal.NoteDataWritten();
  parts_.journal.AppendAfterData(record);
  parts_.placement.Release(std::move(blocks));
  parts_.counters.pages_moved += record.written.count();
  co_return Status();
}

// The commits come first, so that they do not hold the file.
Task<Status> Mover::Trim(File& file, uint32_t& moves) {
  const Layout& layout = parts_.layouts[file.number];
  while (true) {
    if (layout.has_slack()) CO_TRY(co_await parts_.journal.PassBarrier(file));
    const Mutex::Guard held = co_await file.flush.Lock();
    if (file.doomed) co_return Status();
    if (moves == 0 || layout.slot_end() == layout.used_slots()) {
      co_return co_await parts_.placement.FitBlob(file);
    }
    --moves;
    CO_TRY(co_await MoveToFreeSlot(file, layout.last_slot_owner()));
  }
}

Task<Status> Mover::TrimAll(uint32_t moves) {
  const std::set<uint32_t>& slack = parts_.layouts.with_slack();
  Slice slice;
  for (auto next = slack.begin(); next != slack.end();) {
    const uint32_t inode = *next;
    const FileUse file = Use(inode);
    CO_TRY(co_await Trim(*file, moves));
    co_await slice.Spend();
    next = slack.upper_bound(inode);
  }
  co_return Status();
}

Task<Status> Mover::Gather(ClusterId id) {
  const Layout& layout = parts_.layouts[id.inode];
  const auto wanted = [&] {
    return layout.CountRuns(id.cluster) > 1 &&
           layout.backed(id.cluster).count() >= kClusterPages / 2;
  };
  if (!wanted()) co_return Status();
  const FileUse file = Use(id.inode);
  const Mutex::Guard held = co_await file->flush.Lock();
  if (file->doomed || !wanted()) co_return Status();
  if (!layout.FreeSlot()) CO_TRY(co_await parts_.placement.GrowBlob(*file, 1));
  if (!layout.FreeSlot()) co_return Status();
  co_return co_await MoveToFreeSlot(*file, id.cluster);
}

// The pages are valid, and in one cluster.
Task<Status> Mover::MoveToNewBlocks(File& file, std::span<const uint32_t> pages) {
  const PageBuffer buffer(pages.size() * kPageBytes);
  CO_TRY(co_await Read(file, pages, buffer));
  for (size_t done = 0; done < pages.size();) {
    CO_TRY_ASSIGN(const Packs::Run run,
                  co_await parts_.placement.AllocateBlocks(pages.size() - done));
    const iovec bytes{buffer.data() + done * kPageBytes, run.pages * kPageBytes};
    const Status written = co_await Transfer(true, parts_.packs.Locate(run.block), bytes);
    std::vector<uint32_t> unused(run.pages);
    std::iota(unused.begin(), unused.end(), run.block);
    parts_.journal.NoteDataWritten();
    for (uint32_t first = 0, count = 1; written.ok() && first < run.pages;
         first += std::exchange(count, 1)) {
      const uint32_t page = pages[done + first];
      while (first + count < run.pages && pages[done + first + count] == page + count) ++count;
      const Layouts::Edit layout = parts_.layouts.edit(file.number);
      for (uint32_t index = 0; index < count; ++index)
        unused[first + index] = layout->block(page + index);
      layout->SetBlocks(page, count, run.block + first, true);
      parts_.journal.AppendAfterData(PackedRecord::Of(file.number, run.block + first, page, count));
    }
    file.inode.cuts += 1;
    parts_.placement.Release(std::move(unused));
    CO_TRY(written);
    parts_.counters.pages_moved += run.pages;
    done += run.pages;
  }
  co_return Status();
}

// A page that has bytes in the journal stays, since the record of its move would revoke those.
Task<Status> Mover::EvacuateCluster(FileUse file, uint32_t cluster,
                                    std::span<const uint32_t> packs) {
  const Layout& layout = parts_.layouts[file->number];
  const Mutex::Guard held = co_await file->flush.Lock();
  const TransferGate::Pass move = file->gate.Enter(TransferGate::kMove);
  co_await file->gate.Await(TransferGate::kNoTransfers);
  std::vector<uint32_t> pages = PagesIn(layout, cluster, packs);
  std::erase_if(pages, [&](uint32_t page) {
    return !layout.IsValid(page) || parts_.dirty.IsInJournal(file->number, page);
  });
  const uint64_t count = pages.size();
  if (count == 0 || file->doomed) co_return Status();
  const bool fits =
      co_await parts_.space.Ask([count](Space& space) { return Finished(SetAside(space, count)); });
  if (!fits) co_return Status();
  const Status moved = co_await MoveToNewBlocks(*file, pages);
  parts_.space.TellLater([count](Space& space) { space.leaving().pages -= count; });
  co_return moved;
}

Task<Status> Mover::Evacuate(std::span<const uint32_t> packs) {
  TaskGroup moves;
  Slice slice;
  for (uint32_t index = 0; index < parts_.layouts.end_index(); ++index) {
    const uint32_t inode = parts_.layouts.InodeAt(index);
    const Layout& layout = parts_.layouts[inode];
    for (auto cluster = layout.NextCluster(0); cluster;
         cluster = layout.NextCluster(*cluster + 1)) {
      if (!PagesIn(layout, *cluster, packs).empty()) {
        // A file's clusters go one by one, so that its own writes get their turns.
        const bool alone = layout.cluster_count() > 1;
        moves.Spawn(EvacuateCluster(Use(inode), *cluster, packs));
        co_await moves.WaitForFewerThan(alone ? 1 : kMaxRequests);
        co_await LaterTurn();
      }
      co_await slice.Spend();
    }
    co_await slice.Spend();
  }
  co_return co_await moves.Join();
}

}  // namespace evfs::fs
