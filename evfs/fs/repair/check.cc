#include "evfs/fs/repair/check.h"

#include "evfs/blob/salvage.h"
#include "evfs/fs/mount.h"
#include "evfs/fs/repair/log_search.h"
#include "evfs/fs/repair/losses.h"

namespace evfs::fs {
namespace {

// The blobs that a search has given back to the store.
struct Finds {
  std::vector<FoundBlob> blobs;
  bool ambiguous = false;
};

Task<Status> WriteRepair(Loaded& loaded) {
  Volume& volume = *loaded.volume;
  LogLocation& location = loaded.log.location;

  if (location.journal_pages == 0) CO_TRY(co_await CreateJournal(volume.store, location));
  CO_TRY(co_await Recover(loaded, true));
  CO_TRY(co_await Unmount(volume));
  // The journal is empty now, and a drive replaces a bad sector when it is written.
  const PageBuffer blank(kPageBytes);
  const iovec buffer = blank.as_iovec();
  for (const uint64_t page : loaded.log.unreadable_pages) {
    if (page < kAnchorPages) continue;
    CO_TRY(co_await volume.store.Write(location.journal, page * kPageBytes, std::span(&buffer, 1)));
  }
  co_return co_await volume.store.Flush();
}

Task<Status> Examine(const SalvagedStore& salvaged, SalvageMode mode, bool all_unsure,
                     const Progress& progress, CheckReport& report) {
  Damage damage(Damage::Policy::kSalvage);
  for (const StoreDamage& found : salvaged.damage) {
    CO_TRY(damage.Report("{}", found.cause));
    for (const uint64_t cluster : found.shared_clusters)
      damage.shared_clusters.emplace(found.id, cluster);
  }
  const VolumeOptions options;
  CO_TRY_ASSIGN(Loaded loaded, co_await Load(*salvaged.store, options, damage, progress));
  Volume& volume = *loaded.volume;
  for (uint32_t number = 1; all_unsure && number < volume.tree.end(); ++number) {
    damage.unsure_inodes.insert(number);
  }
  if (damage.count() != 0) CO_TRY(co_await AccountForLosses(loaded, damage, report));
  for (const std::string& line : DescribeMendedPages(loaded.log)) CO_TRY(damage.Report("{}", line));
  if (mode == SalvageMode::kRepair) {
    CO_TRY(co_await WriteRepair(loaded));
  } else {
    volume.journal.Start(loaded.log.location, std::nullopt, false);
  }
  report.problem_count = damage.count();
  report.problems = damage.findings();
  report.files = volume.tree.count();
  report.total_bytes = volume.space.total_pages() * kPageBytes;
  report.used_bytes = report.total_bytes - volume.space.free_pages() * kPageBytes;
  co_return Status();
}

// A search adds to `finds`. It comes before the repair, which could reuse the clusters.
Task<Result<SalvagedStore>> Open(Device& device, SalvageMode mode, Finds& finds,
                                 const Progress& progress) {
  while (true) {
    if (progress) progress("blobs", 0, 1);
    CO_TRY_ASSIGN(SalvagedStore salvaged, co_await SalvageStore(device, mode, finds.blobs));
    if (mode == SalvageMode::kRepair) co_return salvaged;
    Result<std::optional<FoundLog>> found = co_await FindLostLog(device, salvaged, progress);
    if (found.ok() && !*found) co_return salvaged;
    CO_TRY(co_await salvaged.store->Close());
    CO_TRY(found.status());
    finds.blobs.push_back(std::move((*found)->blob));
    finds.ambiguous |= (*found)->ambiguous;
  }
}

Task<Result<CheckReport>> Pass(Device& device, SalvageMode mode, Finds& finds,
                               const Progress& progress) {
  CO_TRY_ASSIGN(const SalvagedStore salvaged, co_await Open(device, mode, finds, progress));
  CheckReport report;
  const Status examined = co_await Examine(salvaged, mode, finds.ambiguous, progress, report);
  const Status closed = co_await salvaged.store->Close();
  CO_TRY(examined);
  CO_TRY(closed);
  co_return report;
}

}  // namespace

Task<Result<CheckReport>> Check(Device& device, bool repair, const Progress& progress) {
  // Looking first keeps a volume that we do not know untouched.
  Finds finds;
  CO_TRY_ASSIGN(CheckReport report, co_await Pass(device, SalvageMode::kReadOnly, finds, progress));
  if (!repair || report.problem_count == 0) co_return report;
  co_return co_await Pass(device, SalvageMode::kRepair, finds, progress);
}

Task<Result<VolumeAge>> ReadAge(Device& device) {
  CO_TRY_ASSIGN(const SalvagedStore salvaged,
                co_await SalvageStore(device, SalvageMode::kReadOnly));
  Damage damage(Damage::Policy::kRefuse);
  const VolumeOptions options;
  const Progress silent;
  const Result<Loaded> loaded = co_await Load(*salvaged.store, options, damage, silent);
  CO_TRY(co_await salvaged.store->Close());
  CO_TRY(loaded.status());
  if (!salvaged.damage.empty()) co_return Status(EUCLEAN, salvaged.damage[0].cause);
  const LogState& log = loaded->log;
  co_return VolumeAge{log.location.volume_id, {log.location.epoch, log.journal_end_page}};
}

}  // namespace evfs::fs
