// What would keep further pollers from helping: the share of the engine's work that only the first
// can do. An engine has two here, and the file is the second's, so all that the first does counts.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "bench/case.h"

namespace evfs::bench {
namespace {

struct Workload {
  const char* name;
  // Flags for fio.
  const char* job;
  // Whether it must scale.
  bool has_goal = true;
  // It works on what the one before it wrote.
  bool keeps_file = false;
};

constexpr Workload kWorkloads[] = {
    {"64 B appends", "--rw=write --bs=64 --size=128m --fallocate=none"},
    {"4 KiB appends", "--rw=write --bs=4k --size=1g --fallocate=none"},
    {"4 KiB random writes", "--rw=randwrite --bs=4k --size=1g", true, true},
    {"direct 4 KiB reads", "--rw=randread --bs=4k --size=1g --io_size=64m --direct=1", true, true},
    {"direct 4 KiB writes", "--rw=randwrite --bs=4k --size=1g --io_size=64m --direct=1", true,
     true},
    {"direct 64 KiB appends", "--rw=write --bs=64k --size=512m --direct=1 --fallocate=none"},
    {"200 B appends with fsync", "--rw=write --bs=200 --size=1000000 --fsync=1 --fallocate=none",
     false},
};

std::array<double, 2> BusyNs(Place& place) {
  const auto pollers =
      nlohmann::json::parse(Checked(place.sandbox().Evfs({"status", "--json"}))).at("pollers");
  return {pollers.at(0).at("busy_ns").get<double>(), pollers.at(1).at("busy_ns").get<double>()};
}

// These are spread over both pollers, so only what the first does beyond the second counts.
double ShareOfSmallFiles(Place& place) {
  place.Reset();
  const auto before = BusyNs(place);
  place.Run({test::Program("many_files"), "make", place.folder(), "50000"});
  const auto after = BusyNs(place);
  const double first = after[0] - before[0];
  const double second = after[1] - before[1];
  return 100 * (first - second) / (first + second);
}

Figures SerialShares(Place& place) {
  const std::string usual = std::exchange(place.sandbox().environment()["EVFS_POLLERS"], "2");
  Checked(place.sandbox().StopEngine());
  Figures shares;
  for (const Workload& workload : kWorkloads) {
    if (!workload.keeps_file) {
      place.Reset();
      place.Run({"sh", "-ec", R"(cd $0; for n in $(seq 9); do touch $n
                                 [ $(($(stat -c %i $n) % 2)) = 0 ] || exec mv $n file; done; false)",
                 place.folder()});
    }
    const auto before = BusyNs(place);
    place.Run({"sh", "-c",
               fmt::format("fio --name=job --filename=$0/file --end_fsync=1 {}", workload.job),
               place.folder()});
    const auto after = BusyNs(place);
    const double first = after[0] - before[0];
    shares.emplace_back(100 * first / (first + after[1] - before[1]));
  }
  shares.emplace_back(ShareOfSmallFiles(place));
  place.sandbox().environment()["EVFS_POLLERS"] = usual;
  Checked(place.sandbox().StopEngine());
  return shares;
}

}  // namespace

std::vector<Case> PollerCases() {
  Case shares{
      .name = "pollers", .rows = {}, .in_driver = SerialShares, .evfs_only = true, .slow = true};
  for (const Workload& workload : kWorkloads) {
    shares.rows.push_back({fmt::format("first poller's share of {}", workload.name), "%",
                           workload.has_goal ? AtMost(10) : Goal()});
  }
  shares.rows.push_back({"first poller's share of making small files", "%"});
  return {shares};
}

}  // namespace evfs::bench
