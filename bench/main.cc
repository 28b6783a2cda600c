// Measures EvFS, under each driver that is built, against the kernel's file systems in one run.
#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <sstream>

#include "bench/case.h"
#include "bench/measure.h"
#include "bench/report.h"

namespace evfs::bench {
namespace {

constexpr int kFewRounds = 3;
constexpr int kExitUsage = 2;

constexpr const char* kUsage = R"(Usage: evfs-bench [FLAGS] [CASE...]

  --dir FOLDER   where the images and the kernel's files go ($TMPDIR, or /var/tmp)
  --places LIST  what to compare with that folder's own file system, with commas: any of spdk,
                 builtin, tmpfs, loop-ext4 and loop-xfs (all that can be had)
  --driver NAME  the same as --places NAME
  --rounds N     how often to measure each case (5)
  --quick        three rounds, no slow cases, and EvFS alone
  --out FOLDER   where the table, the JSON and the plots go (bench-results, beside this program)

Needs 10 GiB of disk for each driver and 4 GiB for each loop device; large-file needs 10 GiB of
memory. The exit status is 1 if a goal is missed.

Cases:
)";

struct Options {
  std::string parent;
  std::string places;
  std::string out = test::BuildDirectory() + "/bench-results";
  int rounds = 5;
  bool quick = false;
  std::vector<std::string> names;
};

std::vector<Case> AllCases() {
  std::vector<Case> cases;
  for (const auto& list :
       {DataCases(), NameCases(), SequenceCases(), PacedCases(), MappingCases(), FioCases(),
        DatabaseCases(), ProgramCases(), ReachCases(), FuseCases(), PmemCases(), EngineCases(),
        PollerCases(), FloorCases(), HandoverCases(), ScaleCases(), AgeingCases()}) {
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

void Work(const std::string& name, const std::string& folder) {
  for (const Figure& each : FindCase(name).in_worker(folder)) {
    fmt::print("{} {} {} {} {}\n", each.value, each.p50, each.p99, each.p999, each.cpu);
  }
}

Figures RunWorker(const Case& chosen, Place& place) {
  const std::string self = test::BuildDirectory() + "/evfs-bench";
  std::istringstream output(place.Run({self, "--worker", chosen.name, place.folder()}));
  Figures figures(chosen.rows.size());
  for (Figure& each : figures) {
    for (double* part : {&each.value, &each.p50, &each.p99, &each.p999, &each.cpu}) {
      std::string word;
      output >> word;
      *part = std::stod(word);
    }
  }
  return figures;
}

Figures Measure(const Case& chosen, Place& place) {
  if (place.is_evfs()) place.SetCache(chosen.cache);
  place.Reset();
  Figures figures = chosen.in_driver ? chosen.in_driver(place) : RunWorker(chosen, place);
  // What one place still has to write, or holds in memory, must not slow the next.
  if (place.is_evfs()) place.SetCache(Case().cache);
  place.Reset();
  return figures;
}

void ShowProgress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "{}\033[K\r", text);
}

std::vector<RowSummary> RunCase(const Case& chosen, int rounds, std::deque<Place>& places) {
  std::vector samples(chosen.rows.size(), std::vector<Samples>(places.size()));
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < places.size(); ++turn) {
      // Each round starts with another place.
      const size_t index = (round + turn) % places.size();
      Place& place = places[index];
      if ((chosen.evfs_only && !place.is_evfs()) || (chosen.machine_only && index != 0) ||
          (chosen.needs_drive && !place.has_drive()))
        continue;
      ShowProgress(
          fmt::format("{}: round {} of {}, {}", chosen.name, round + 1, rounds, place.name()));
      const Figures figures = Measure(chosen, place);
      for (size_t row = 0; row < samples.size(); ++row)
        samples[row][index].push_back(figures.at(row));
    }
  }
  ShowProgress("");
  std::vector<Summary> named(places.size());
  for (size_t index = 0; index < places.size(); ++index) {
    named[index].place = places[index].name();
    named[index].is_evfs = places[index].is_evfs();
  }
  std::vector<RowSummary> rows;
  for (size_t row = 0; row < samples.size(); ++row) {
    rows.push_back(Summarise(chosen.rows[row], named, samples[row]));
  }
  return rows;
}

void AddPlaces(const Options& options, std::deque<Place>& places) {
  std::string kinds = options.places;
  if (kinds.empty()) {
    kinds = Checked(test::Execute({{test::BuildDirectory() + "/evfs", "--drivers"}}));
    if (!options.quick) kinds += " tmpfs loop-ext4 loop-xfs";
  }
  std::ranges::replace(kinds, ',', ' ');
  places.emplace_back("", options.parent);
  std::istringstream words(kinds);
  for (std::string kind; words >> kind;) {
    try {
      places.emplace_back(kind, options.parent);
    } catch (const std::runtime_error& failure) {
      const std::string why = fmt::format("cannot measure {}: {}", kind, failure.what());
      if (!options.places.empty() || !kind.starts_with("loop-")) throw std::runtime_error(why);
      fmt::print("{}\n", why);
    }
  }
}

bool RunAll(const Options& options) {
  std::vector<Case> cases;
  for (const std::string& name : options.names) cases.push_back(FindCase(name));
  if (cases.empty()) {
    cases = AllCases();
    if (options.quick) std::erase_if(cases, [](const Case& each) { return each.slow; });
  }
  std::filesystem::create_directories(options.out);
  std::deque<Place> places;
  AddPlaces(options, places);

  std::string table;
  const auto show = [&table](const std::string& text) {
    fmt::print("{}", text);
    fflush(stdout);
    table += text;
  };
  show(TableHeading(places[0].name()));
  std::vector<RowSummary> rows;
  std::map<std::optional<bool>, int> verdicts;
  for (const Case& chosen : cases) {
    const bool few = options.quick || chosen.slow;
    for (const RowSummary& row :
         RunCase(chosen, few ? std::min(options.rounds, kFewRounds) : options.rounds, places)) {
      show(TableLines(rows.emplace_back(row)));
      for (const Summary& each : row.places) ++verdicts[each.met];
    }
  }
  show(fmt::format("\n{} goals met, {} missed\n", verdicts[true], verdicts[false]));
  test::WriteFile(options.out + "/table.txt", table);
  test::WriteFile(options.out + "/results.json", ToJson(rows));
  Plot(rows, options.out);
  fmt::print("The table, the JSON and the plots are in {}\n", options.out);
  return verdicts[false] == 0;
}

void PrintUsage() {
  fmt::print("{}", kUsage);
  for (const Case& each : AllCases()) {
    fmt::print("  {:14} {}{}{}\n", each.name, each.rows.at(0).name,
               each.rows.size() > 1 ? ", ..." : "", each.slow ? " (slow)" : "");
  }
}

int Main(int argc, char** argv) {
  if (argc == 4 && std::string(argv[1]) == "--worker") return Work(argv[2], argv[3]), 0;
  const option flags[] = {
      {"dir", required_argument, nullptr, 'd'},    {"places", required_argument, nullptr, 'p'},
      {"driver", required_argument, nullptr, 'p'}, {"rounds", required_argument, nullptr, 'r'},
      {"quick", no_argument, nullptr, 'q'},        {"out", required_argument, nullptr, 'o'},
      {"help", no_argument, nullptr, 'h'},         {}};
  Options options;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", flags, nullptr)) != -1;) {
    if (flag == 'd') options.parent = optarg;
    if (flag == 'p') options.places = optarg;
    if (flag == 'r') options.rounds = atoi(optarg);
    if (flag == 'q') options.quick = true;
    if (flag == 'o') options.out = optarg;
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

int main(int argc, char** argv) { return evfs::bench::RunMain(evfs::bench::Main, argc, argv); }
