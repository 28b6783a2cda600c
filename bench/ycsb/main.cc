// Measures RocksDB and LevelDB on the kernel's file system, through the preload and through their
// backends, taking turns.
#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>

#include "bench/measure.h"
#include "bench/place.h"
#include "bench/ycsb/floor.h"
#include "bench/ycsb/workload.h"

namespace evfs::bench {
namespace {

constexpr const char* kUsage = R"(Usage: evfs-ycsb [FLAGS] [rocksdb|leveldb...]

  --dir FOLDER   where the image and the kernel's files go ($TMPDIR, or /var/tmp)
  --driver NAME  the driver (the build's default)
  --records N    how many records of 1,000 bytes to load (100000)
  --seconds S    how long each workload runs (1)
  --rounds N     how often to measure each (5)

Needs 9 GiB of disk. The exit status is 1 if a goal is missed.
)";

struct Options {
  std::string parent;
  std::string driver;
  std::string records = "100000";
  std::string seconds = "1";
  int rounds = 5;
  std::vector<std::string> kinds = {"rocksdb", "leveldb"};
};

struct Step {
  std::string name;
  std::string workload;
  int threads = 1;
  // kNew empties the database first, and kCold the cache. kSmallCache is kNew with a cache that is
  // far smaller than the data, for EvFS alone.
  enum { kAsLeft, kNew, kCold, kSmallCache } start = kAsLeft;
};

// Those that only read come first, while the database is the same everywhere.
const std::vector<Step> kSteps = {{"load", "load", 1, Step::kNew},
                                  {"cold random reads", "uniform", 1, Step::kCold},
                                  {"random reads", "uniform"},
                                  {"C", "C"},
                                  {"C, 4 threads", "C", 4},
                                  {"B", "B"},
                                  {"A", "A"},
                                  {"A, 4 threads", "A", 4},
                                  {"F", "F"},
                                  {"D", "D"},
                                  {"E", "E"},
                                  {"load, 16 MiB cache", "load", 4, Step::kSmallCache}};

enum Way : size_t { kKernel, kPreload, kBackend, kWays };
// Operations per second, for each round.
using Rates = std::vector<double>;

// Timings drift, so only figures of the same round are compared.
double Ratio(Rates rates, const Rates& others) {
  for (size_t round = 0; round < rates.size(); ++round) rates[round] /= others[round];
  return Median(rates);
}

// Leaves the folder's files on the device, and then all in the cache or none.
void SetCache(const std::string& folder, bool warm) {
  std::string buffer(1 << 20, '\0');
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const UniqueFd file = Open(entry.path(), O_RDONLY);
    Require(fsync(file.get()) == 0, "fsync failed");
    if (!warm) Require(posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED) == 0, "fadvise failed");
    while (warm && read(file.get(), buffer.data(), buffer.size()) > 0) {
    }
  }
}

// The words are KIND DEVICE FOLDER WORKLOAD RECORDS THREADS SECONDS.
void Work(char** words) {
  const auto store = test::OpenStore({words[0], words[1], words[2], /*testing=*/false});
  const Run run = {words[3], std::stoull(words[4]), std::stoi(words[5]), std::stod(words[6])};
  fmt::print("{}\n", Perform(*store, run));
  if (run.workload == "load") store->Compact();
}

double Measure(const Options& options, const std::string& kind, const Step& step, Place& place,
               Way way) {
  const std::string self = test::BuildDirectory() + "/evfs-ycsb";
  const std::string name = way == kBackend ? "/backend" : "/calls";
  const std::string folder = place.folder() + name;
  test::Sandbox& sandbox = place.sandbox();
  if (step.start == Step::kNew || step.start == Step::kSmallCache) {
    place.Run({"rm", "-rf", folder});
    place.Run({"sync", "--file-system", place.folder()});
  } else {
    place.Run({self, step.start == Step::kCold ? "--cool" : "--warm", folder});
  }
  // Longer, and most of the cold reads would find the cache warm.
  const std::string seconds = step.start == Step::kCold ? "0.3" : options.seconds;
  test::Command command = sandbox.PreloadedCommand(
      {self, "--work", kind, way == kBackend ? sandbox.image() : "",
       way == kBackend ? folder.substr(sandbox.mount().size()) : folder, step.workload,
       options.records, std::to_string(step.threads), seconds});
  if (way != kPreload) command.environment.erase("LD_PRELOAD");
  command.timeout = std::chrono::hours(1);
  const double rate = std::stod(Checked(test::Execute(command)));
  place.Run({"sync", "--file-system", folder});
  return rate;
}

void Restart(Place& place, const char* cache) {
  Checked(place.sandbox().StopEngine());
  place.sandbox().environment()["EVFS_CACHE"] = cache;
  place.sandbox().Serve();
}

bool Judge(const std::string& goal, double ratio, double least) {
  fmt::print("{:7}{}: {:.2f}, against {:.2f}\n", ratio >= least ? "met" : "MISSED", goal, ratio,
             least);
  return ratio >= least;
}

void PrintFloors(const Options& options, Place& kernel) {
  for (const char* workload : {"uniform", "C"}) {
    kernel.Reset();
    const Run reads = {workload, std::stoull(options.records), 1, std::stod(options.seconds) / 5};
    fmt::print("{} reads on {}, with a bare copy of each block: {:.2f}\n", workload, kernel.name(),
               CopyingFloor(kernel.folder(), reads));
  }
}

bool RunKind(const Options& options, const std::string& kind, Place& kernel, Place& evfs) {
  std::map<std::string, std::array<Rates, kWays>> rates;
  for (int round = 0; round < options.rounds; ++round) {
    Restart(evfs, "2G");
    // The kernel's cache has been in use before, too. A host may be slow to back new memory.
    evfs.Run({"dd", "if=/dev/zero", "of=" + evfs.folder() + "/used", "bs=1M", "count=1024"});
    evfs.Run({"rm", evfs.folder() + "/used"});
    for (const Step& step : kSteps) {
      if (step.start == Step::kSmallCache) Restart(evfs, "16M");
      for (size_t turn = 0; turn < kWays; ++turn) {
        const auto way = static_cast<Way>((round + turn) % kWays);
        Place& place = way == kKernel ? kernel : evfs;
        rates[step.name][way].push_back(Measure(options, kind, step, place, way));
      }
    }
  }

  fmt::print("\n{:24}{:>9}{:>9}{:>9}{:>10}{:>10}\n", kind + ", 1000 ops/s", kernel.name(),
             "preload", "backend", "/ kernel", "/ preload");
  double product = 1;
  for (const Step& step : kSteps) {
    const auto& [plain, preload, backend] = rates[step.name];
    fmt::print("{:24}{:9.1f}{:9.1f}{:9.1f}{:10.2f}{:10.2f}\n", step.name, Median(plain) / 1000,
               Median(preload) / 1000, Median(backend) / 1000, Ratio(backend, plain),
               Ratio(backend, preload));
    product *= Ratio(backend, preload);
  }
  if (kind == "leveldb") PrintFloors(options, kernel);
  const auto against_kernel = [&](const std::string& name) {
    return Ratio(rates[name][kBackend], rates[name][kKernel]);
  };
  const auto scaling = [&](const std::string& name) {
    return Ratio(rates[name + ", 4 threads"][kBackend], rates[name][kBackend]);
  };
  std::vector met = {
      Judge("backend / preload, geometric mean", std::pow(product, 1.0 / std::size(kSteps)), 1),
      Judge("C on the backend, 4 threads / 1", scaling("C"), 1)};
  for (const Step& step : kSteps) {
    met.push_back(
        Judge(fmt::format("{}, backend / kernel", step.name), against_kernel(step.name), 1));
  }
  return std::ranges::count(met, false) == 0;
}

bool RunAll(Options options) {
  if (options.driver.empty()) {
    const std::string all =
        Checked(test::Execute({{test::BuildDirectory() + "/evfs", "--drivers"}}));
    options.driver = all.substr(0, all.find_first_of(" \n"));
  }
  Place kernel("", options.parent);
  Place evfs(options.driver, options.parent);
  fmt::print("{}, {} records, medians of {} rounds\n", evfs.name(), options.records,
             options.rounds);
  bool met = true;
  for (const std::string& kind : options.kinds) {
    kernel.Reset();
    evfs.Reset();
    met &= RunKind(options, kind, kernel, evfs);
  }
  return met;
}

int Main(int argc, char** argv) {
  const std::string first = argc > 1 ? argv[1] : "";
  if (argc == 9 && first == "--work") return Work(argv + 2), 0;
  if (argc == 3 && (first == "--warm" || first == "--cool")) {
    return SetCache(argv[2], first == "--warm"), 0;
  }
  const option flags[] = {{"dir", required_argument, nullptr, 'd'},
                          {"driver", required_argument, nullptr, 'D'},
                          {"records", required_argument, nullptr, 'n'},
                          {"seconds", required_argument, nullptr, 's'},
                          {"rounds", required_argument, nullptr, 'r'},
                          {"help", no_argument, nullptr, 'h'},
                          {}};
  Options options;
  int flag = 0;
  while ((flag = getopt_long(argc, argv, "h", flags, nullptr)) != -1 && flag != 'h' &&
         flag != '?') {
    if (flag == 'd') options.parent = optarg;
    if (flag == 'D') options.driver = optarg;
    if (flag == 'n') options.records = optarg;
    if (flag == 's') options.seconds = optarg;
    if (flag == 'r') options.rounds = atoi(optarg);
  }
  if (optind < argc) options.kinds.assign(argv + optind, argv + argc);
  const auto known = [](const std::string& kind) { return kind == "rocksdb" || kind == "leveldb"; };
  if (flag != -1 || options.rounds < 1 || atoll(options.records.c_str()) < 1 ||
      atof(options.seconds.c_str()) <= 0 || !std::ranges::all_of(options.kinds, known)) {
    fmt::print("{}", kUsage);
    return flag == 'h' ? 0 : 2;
  }
  return RunAll(options) ? 0 : 1;
}

}  // namespace
}  // namespace evfs::bench

int main(int argc, char** argv) { return evfs::bench::RunMain(evfs::bench::Main, argc, argv); }
