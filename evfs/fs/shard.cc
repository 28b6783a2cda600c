#include "evfs/fs/shard.h"

namespace evfs::fs {

Shard::Shard(const Parts& volume, PollerId owning_poller, uint32_t dirty_percent,
             bool frames_pinned)
    : owner(owning_poller),
      view(volume.view),
      commons(volume.commons),
      store(volume.store),
      cache(view, &commons, volume.pages, owner, counters),
      trade(volume.caches, owner, view.geometry().frames),
      mapped_pages(view, cache, frames_pinned),
      files(view),
      layouts(view, owner),
      journal({volume.journal, volume.metadata, volume.tree, background},
              view.sharding().pollers()),
      quota({layouts, volume.space, volume.reclaimer}),
      dirty(view, cache, journal),
      errors(clients),
      placement(
          {volume.packs, view, layouts, journal, quota, dirty, volume.allocator, volume.releases}),
      mover(
          {store, volume.packs, counters, files, layouts, journal, dirty, placement, volume.space}),
      extents({store, view, cache, layouts, placement}),
      write_back({cache, counters, background, now_ns, files, dirty, journal, errors, placement},
                 store, dirty_percent),
      reads({store, view, cache, counters, background, layouts, placement, write_back}),
      writes({cache, counters, view, background, layouts, dirty, errors, placement, write_back,
              reads, volume.mapped_memory}),
      stores({cache, commons, clients, now_ns, layouts, errors, reads, writes}),
      pager({cache, mapped_pages, view, commons, counters, clients, background, files, errors,
             reads, stores, volume.mapped_memory}),
      mappings({view, mapped_pages, clients, files, layouts, journal, write_back, reads, stores,
                volume.mapped_memory},
               owner),
      reaper({view, cache, background, files, layouts, dirty, quota, placement, volume.reclaimer}),
      upkeep({cache, trade, background, files, layouts, journal, quota, placement, mover,
              write_back, pager, mappings, reaper, volume.reclaimer},
             now_ns) {}

Task<> Shard::CatchUp() {
  // The first poller's own round has seen to that.
  if (poller() != kFirstPoller) co_await clients->AwaitRound();
}

std::string Shard::DescribeJournalled() {
  // The checkpoint is measured against what has been reported.
  quota.Report();
  std::string records;
  dirty.AppendJournalled(records);
  return records;
}

Task<Status> Shard::TrimBlobs(uint32_t moves) {
  const Status status = co_await mover.TrimAll(moves);
  quota.Report();
  co_return status;
}

Task<Status> Shard::FinishFreeing() {
  co_await CatchUp();
  co_await reaper.Finish();
  quota.Report();
  co_return Status();
}

Task<Status> Shard::ReturnQuota() {
  if (quota.allowance_pages() != 0) co_await clients->RevokeAllowances();
  co_await quota.Return();
  co_return Status();
}

}  // namespace evfs::fs
