#include "tests/sim/crash/power_cuts.h"

#include "evfs/blob/drivers.h"
#include "evfs/fs/space/reclaimer.h"

namespace evfs::crash {

std::string FindLeak(SimEngine& engine) {
  fs::Volume& volume = engine.volume();
  const std::function<bool()> never = [] { return false; };
  if (const Status status = engine.Run(volume.reclaimer.Reclaim(never)); !status.ok())
    return status.message();
  // Chores may still be under way.
  engine.Settle();
  if (const Status status = engine.Run(volume.reclaimer.Reclaim(never)); !status.ok())
    return status.message();
  uint64_t clusters = volume.journal.location().journal_pages / kClusterPages +
                      volume.journal.location().checkpoint_clusters +
                      volume.packs.count() * fs::kPackClusters;
  uint64_t blocks = 0;
  for (uint32_t number = 1; number < volume.tree.end(); ++number) {
    if (!volume.tree.Exists(number)) continue;
    if (volume.tree.inode(number).links == 0) return fmt::format("inode {} has no name", number);
    const fs::Layout& layout = volume.LayoutOf(number);
    clusters += layout.used_slots();
    for (auto cluster = layout.NextCluster(0); cluster;
         cluster = layout.NextCluster(*cluster + 1)) {
      layout.ForEachRun(*cluster,
                        [&blocks](uint32_t, uint32_t pages, uint32_t) { blocks += pages; });
    }
  }
  const uint64_t taken = engine.store().total_clusters() - engine.store().free_clusters();
  if (taken != clusters) return fmt::format("{} clusters are taken and {} owned", taken, clusters);
  fs::Layouts::Totals totals;
  for (const auto& shard : volume.shards) totals = totals + shard->layouts.totals();
  if (totals != volume.file_totals) return "the shards have not reported what their files take";
  if (volume.packs.used_blocks() != blocks) {
    return fmt::format("{} blocks are taken and {} owned", volume.packs.used_blocks(), blocks);
  }
  const fs::Space::Amount leaving = volume.space.leaving();
  return leaving.clusters + leaving.pages + volume.space.quota_pages() == 0
             ? ""
             : "space is still set aside";
}

void PowerCuts::CutNow(const SimDevice& device, Moment moment) {
  const size_t tear_bytes = random_() % 4 == 0 ? 8 : 512;
  // A killed engine leaves all that it wrote, flushed or not.
  cuts_.push_back(
      {random_() % 8 == 0 ? device.contents() : device.CrashImage(random_(), tear_bytes), moment});
}

void PowerCuts::Watch(SimDevice& device, std::function<Moment()> moment) {
  device.hooks().on_change = [this, &device,
                              moment = std::move(moment)](const SimRequest& /*request*/) {
    if (random_() % plan_.every == 0) CutNow(device, moment());
  };
}

std::string PowerCuts::CheckOne(const Cut& cut, const History& history) {
  const std::vector<std::string_view> drivers = BuiltDrivers();
  SimEngine engine(*SteppedDriver(drivers[random_() % drivers.size()]), cut.image, random_());
  const Result<fs::CheckReport> report = engine.Check(false);
  if (!report.ok()) return fmt::format("fsck fails: {}", report.status().message());
  if (report->problem_count != 0) return "fsck finds: " + report->problems[0];

  if (!cut.in_recovery && random_() % plan_.recovery_every == 0) {
    engine.device().hooks().on_change = [&](const SimRequest& /*request*/) {
      CutNow(engine.device(), cut.moment);
      cuts_.back().in_recovery = true;
    };
  }
  if (const Status started = engine.Start({}, 1 + random_() % 3); !started.ok()) {
    return fmt::format("it does not mount: {}", started.message());
  }
  SimClient client(engine);
  const std::string wrong = history.Judge(client, cut.moment);
  return wrong.empty() ? FindLeak(engine) : wrong;
}

std::string PowerCuts::Check(const History& history) {
  while (!cuts_.empty()) {
    for (const Cut& cut : std::exchange(cuts_, {})) {
      ++checked_;
      checked_in_recovery_ += cut.in_recovery;
      const std::string wrong = CheckOne(cut, history);
      if (wrong.empty()) continue;
      return fmt::format("after a cut with {} operations returned and {} started{}: {}",
                         cut.moment.returned, cut.moment.started,
                         cut.in_recovery ? ", and one in recovery" : "", wrong);
    }
  }
  return "";
}

}  // namespace evfs::crash
