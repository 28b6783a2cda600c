// Runs scenarios, each in a new folder below FOLDER, and prints the name of each that holds.
//
//   scenarios FOLDER GROUP|SCENARIO|-SCENARIO...
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

constexpr unsigned kLimitSeconds = 60;

std::string elsewhere;

bool Holds(const Scenario& scenario, const std::string& folder) {
  elsewhere = "/dev/shm/evfs-scenario-XXXXXX";
  CHECK(mkdtemp(elsewhere.data()) != nullptr);
  const int status = InChild([&] {
    alarm(kLimitSeconds);
    umask(022);
    const std::string own = folder + "/" + scenario.name;
    CHECK(mkdir(own.c_str(), 0755) == 0 && chdir(own.c_str()) == 0);
    scenario.run();
  });
  std::filesystem::remove_all(elsewhere);
  if (status == 0) {
    std::printf("%s\n", scenario.name);
  } else {
    std::fprintf(stderr, "%s ended with status %d\n", scenario.name, status);
  }
  std::fflush(stdout);
  return status == 0;
}

int Main(const std::string& folder, const std::vector<std::string>& wanted) {
  const std::pair<const char*, Scenarios> groups[] = {
      {"names", NameScenarios()},       {"permissions", PermissionScenarios()},
      {"data", DataScenarios()},        {"locks", LockScenarios()},
      {"mappings", MappingScenarios()}, {"processes", ProcessScenarios()},
      {"threads", ThreadScenarios()},   {"async", AsyncScenarios()},
      {"races", RaceScenarios()},       {"limits", LimitScenarios()},
      {"paging", PagingScenarios()},    {"faults", FaultScenarios()},
      {"watches", WatchScenarios()},    {"sockets", SocketScenarios()},
      {"rings", RingScenarios()},       {"chains", ChainScenarios()},
      {"services", ServiceScenarios()}, {"tables", TableScenarios()}};
  int failures = 0;
  for (const std::string& word : wanted) {
    bool found = word.starts_with('-');
    for (const auto& [group, scenarios] : groups) {
      for (const Scenario& scenario : scenarios) {
        if (word != group && word != scenario.name) continue;
        found = true;
        if (std::ranges::count(wanted, "-" + std::string(scenario.name)) != 0) continue;
        if (!Holds(scenario, folder)) ++failures;
      }
    }
    if (found) continue;
    std::fprintf(stderr, "there is no group or scenario '%s'\n", word.c_str());
    return 2;
  }
  return std::min(failures, 1);
}

}  // namespace

const std::string& Elsewhere() { return elsewhere; }

}  // namespace evfs::scenario

int main(int argc, char** argv) {
  if (argc >= 3) return evfs::scenario::Main(argv[1], {argv + 2, argv + argc});
  std::fprintf(stderr, "usage: scenarios FOLDER GROUP|SCENARIO...\n");
  return 2;
}
