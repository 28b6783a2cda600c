#include "evfs/fs/check.h"

#include <fmt/format.h>

#include "evfs/blob/salvage.h"
#include "evfs/fs/mount.h"

namespace evfs::fs {
namespace {

std::string PathOf(const Tree& tree, uint32_t directory, std::string_view name) {
  std::string path(name);
  while (tree.IsDirectory(directory) && tree.inode(directory).entry != 0) {
    const shm::Entry& entry = tree.entry(tree.inode(directory).entry);
    path = fmt::format("{}/{}", entry.name(), path);
    directory = entry.parent;
  }
  return "/" + path;
}

// The repair's snapshot records these changes, so they need no journal.
bool GiveName(Tree& tree, uint32_t directory, std::string_view name, uint32_t inode) {
  return tree.Apply(LinkRecord{directory, inode, kKeepTimes}, name).ok();
}

Result<uint32_t> LostAndFound(Tree& tree) {
  std::string name = "lost+found";
  while (const uint32_t taken = tree.Child(shm::kRoot.inode, name)) {
    if (tree.IsDirectory(taken)) return taken;
    name += '_';
  }
  const NodeId id = tree.UnusedId();
  if (!tree.Apply(StandInDirectory(id), {}).ok() ||
      !GiveName(tree, shm::kRoot.inode, name, id.inode)) {
    return Status(ENOSPC, "there is no room for lost+found");
  }
  return id.inode;
}

// Gives every inode a name again. What stays in `damage.lost_names` has no inode.
Status Reattach(Tree& tree, Damage& damage, CheckReport& report) {
  if (!tree.Exists(shm::kRoot)) TRY(tree.Apply(StandInDirectory(shm::kRoot), {}));
  std::erase_if(damage.lost_names, [&tree](const Damage::LostName& name) {
    return tree.IsDirectory(name.inode) && GiveName(tree, name.directory, name.text, name.inode);
  });
  for (uint32_t number = 1; number < tree.end(); ++number) {
    if (!tree.Exists(number) || tree.inode(number).links != 0) continue;
    TRY_ASSIGN(const uint32_t folder, LostAndFound(tree));
    std::string name = fmt::format("#{}", number);
    while (tree.Child(folder, name) != 0) name += '_';
    if (!GiveName(tree, folder, name, number)) return {ENOSPC, "there is no room in lost+found"};
    ++report.adopted;
  }
  return {};
}

void NameTheLost(const Tree& tree, const Damage& damage, CheckReport& report) {
  for (const Damage::LostName& name : damage.lost_names) {
    report.lost.push_back(fmt::format("{:?} is lost", PathOf(tree, name.directory, name.text)));
  }
  for (uint32_t number = 1; number < tree.end() && !damage.hurt_inodes.empty(); ++number) {
    if (!tree.IsDirectory(number)) continue;
    for (EntryRef ref = tree.names().Oldest(number); ref != 0; ref = tree.names().Newer(ref)) {
      const shm::Entry& entry = tree.entry(ref);
      if (!damage.hurt_inodes.contains(entry.inode)) continue;
      report.lost.push_back(
          fmt::format("{:?} has zeroes in place of lost data", PathOf(tree, number, entry.name())));
    }
  }
}

Task<Status> WriteRepair(Loaded& loaded) {
  Volume& volume = *loaded.volume;
  LogPlace& place = loaded.log.place;
  if (!loaded.has_super_blob) CO_TRY(co_await CreateSuperBlob(volume.store, place.volume_id));
  if (place.journal_pages == 0) CO_TRY(co_await CreateJournal(volume.store, place));
  const Status recovered = co_await Recover(loaded, true);
  co_await volume.background.WaitForFewerThan(1);
  CO_TRY(recovered);
  co_return co_await Unmount(volume);
}

Task<Status> Examine(const SalvagedStore& salvaged, SalvageMode mode, const Progress& progress,
                     CheckReport& report) {
  Damage damage(Damage::Policy::kSalvage);
  for (const StoreDamage& found : salvaged.damage) {
    CO_TRY(damage.Report("{}", found.cause));
    for (const uint64_t cluster : found.shared_clusters)
      damage.shared_clusters.emplace(found.id, cluster);
  }
  const VolumeOptions options;
  CO_TRY_ASSIGN(Loaded loaded, co_await Load(*salvaged.store, options, damage, progress));
  Volume& volume = *loaded.volume;
  if (damage.count() != 0) {
    CO_TRY(Reattach(volume.tree, damage, report));
    NameTheLost(volume.tree, damage, report);
  }
  if (mode == SalvageMode::kRepair) {
    CO_TRY(co_await WriteRepair(loaded));
  } else {
    volume.journal.Start(loaded.log.place, std::nullopt);
  }
  report.problem_count = damage.count();
  report.problems = damage.findings();
  report.files = volume.tree.count();
  report.total_bytes = volume.space.total_pages() * kPageBytes;
  report.used_bytes = report.total_bytes - volume.space.free_pages() * kPageBytes;
  co_return Status();
}

Task<Result<CheckReport>> Pass(Device& device, SalvageMode mode, const Progress& progress) {
  if (progress) progress("blobs", 0, 1);
  CO_TRY_ASSIGN(const SalvagedStore salvaged, co_await SalvageStore(device, mode));
  CheckReport report;
  const Status examined = co_await Examine(salvaged, mode, progress, report);
  const Status closed = co_await salvaged.store->Close();
  CO_TRY(examined);
  CO_TRY(closed);
  co_return report;
}

}  // namespace

Task<Result<CheckReport>> Check(Device& device, bool repair, const Progress& progress) {
  // Looking first keeps a volume that we do not know untouched.
  CO_TRY_ASSIGN(CheckReport report, co_await Pass(device, SalvageMode::kReadOnly, progress));
  if (!repair || report.problem_count == 0) co_return report;
  co_return co_await Pass(device, SalvageMode::kRepair, progress);
}

}  // namespace evfs::fs
