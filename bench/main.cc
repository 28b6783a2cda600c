// Measures EvFS, under each driver that is built, against the kernel's file system in the same run.
#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <deque>
#include <sstream>

#include "bench/case.h"
#include "bench/report.h"

namespace evfs::bench {
namespace {

constexpr int kFewRounds = 3;
constexpr int kExitUsage = 2;

constexpr const char* kUsage = R"(Usage: evfs-bench [FLAGS] [CASE...]

  --dir FOLDER   where the images and the kernel's files go ($TMPDIR, or /var/tmp)
  --driver NAME  only this driver (all that are built)
  --rounds N     how often to measure each case (7)
  --quick        three rounds, and no slow cases

Needs 8 GiB of disk for each driver. The exit status is 1 if a goal is missed.

Cases:
)";

struct Options {
  std::string parent;
  std::string drivers;
  int rounds = 7;
  bool quick = false;
  std::vector<std::string> names;
};

std::vector<Case> AllCases() {
  std::vector<Case> cases;
  for (const auto& list : {DataCases(), NameCases(), ProgramCases(), EngineCases()}) {
    cases.insert(cases.end(), list.begin(), list.end());
  }
  return cases;
}

Case FindCase(const std::string& name) {
  for (const Case& candidate : AllCases()) {
    if (candidate.name == name) return candidate;
  }
  throw std::runtime_error("there is no case '" + name + "'; see --help");
}

Figures Measure(const Case& chosen, Place& place) {
  place.Reset();
  Figures figures;
  if (chosen.in_driver) {
    figures = chosen.in_driver(place);
  } else {
    const std::string self = test::BuildDirectory() + "/evfs-bench";
    std::istringstream output(place.Run({self, "--worker", chosen.name, place.folder()}));
    for (double figure = 0; output >> figure;) figures.push_back(figure);
  }
  // What one place still has to write must not slow the next.
  place.Reset();
  return figures;
}

void ShowProgress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "{}\033[K\r", text);
}

void RunCase(const Case& chosen, int rounds, std::deque<Place>& places, Report& report) {
  std::vector samples(chosen.rows.size(), std::vector<Samples>(places.size()));
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < places.size(); ++turn) {
      // Each round starts with another place.
      const size_t index = (round + turn) % places.size();
      if (chosen.evfs_only && !places[index].is_evfs()) continue;
      ShowProgress(fmt::format("{}: round {} of {}", chosen.name, round + 1, rounds));
      const Figures figures = Measure(chosen, places[index]);
      for (size_t row = 0; row < samples.size(); ++row)
        samples[row][index].push_back(figures.at(row));
    }
  }
  ShowProgress("");
  for (size_t row = 0; row < samples.size(); ++row) report.Add(chosen.rows[row], samples[row]);
}

bool RunAll(Options options) {
  std::vector<Case> cases;
  for (const std::string& name : options.names) cases.push_back(FindCase(name));
  if (cases.empty()) {
    cases = AllCases();
    if (options.quick) std::erase_if(cases, [](const Case& each) { return each.slow; });
  }
  if (options.drivers.empty()) {
    options.drivers = Checked(test::Execute({{test::BuildDirectory() + "/evfs", "--drivers"}}));
  }

  std::deque<Place> places;
  std::vector<std::string> names = {places.emplace_back("", options.parent).name()};
  std::istringstream drivers(options.drivers);
  for (std::string driver; drivers >> driver;) {
    names.push_back(places.emplace_back(driver, options.parent).name());
  }
  Report report(names);
  for (const Case& chosen : cases) {
    const bool few = options.quick || chosen.slow;
    RunCase(chosen, few ? std::min(options.rounds, kFewRounds) : options.rounds, places, report);
  }
  return report.Finish();
}

void PrintUsage() {
  fmt::print("{}", kUsage);
  for (const Case& each : AllCases()) {
    fmt::print("  {:14} {}{}{}\n", each.name, each.rows[0].name,
               each.rows.size() > 1 ? ", ..." : "", each.slow ? " (slow)" : "");
  }
}

int Main(int argc, char** argv) {
  if (argc == 4 && std::string(argv[1]) == "--worker") {
    for (const double figure : FindCase(argv[2]).in_worker(argv[3])) fmt::print("{}\n", figure);
    return 0;
  }
  const option flags[] = {
      {"dir", required_argument, nullptr, 'd'},    {"driver", required_argument, nullptr, 'D'},
      {"rounds", required_argument, nullptr, 'r'}, {"quick", no_argument, nullptr, 'q'},
      {"help", no_argument, nullptr, 'h'},         {}};
  Options options;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", flags, nullptr)) != -1;) {
    if (flag == 'd') options.parent = optarg;
    if (flag == 'D') options.drivers = optarg;
    if (flag == 'r') options.rounds = atoi(optarg);
    if (flag == 'q') options.quick = true;
    if (flag == 'h' || flag == '?' || options.rounds < 1) {
      PrintUsage();
      return flag == 'h' ? 0 : kExitUsage;
    }
  }
  options.names.assign(argv + optind, argv + argc);
  return RunAll(options) ? 0 : 1;
}

}  // namespace
}  // namespace evfs::bench

int main(int argc, char** argv) {
  try {
    return evfs::bench::Main(argc, argv);
  } catch (const std::exception& failure) {
    fmt::print(stderr, "evfs-bench: {}\n", failure.what());
    return 1;
  }
}
