// Whole programs, and what the library costs one that never touches the mount.
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

// Nanoseconds per call in the fastest batch. The differences sought are smaller than the noise.
template <typename Call>
double FastestBatch(int batches, int calls, Call call) {
  double fastest = 1e18;
  for (int batch = 0; batch < batches; ++batch) {
    const Stopwatch watch;
    for (int i = 0; i < calls; ++i) call();
    fastest = std::min(fastest, watch.ns_per(calls));
  }
  return fastest;
}

void RunTrue() {
  char program[] = "/bin/true";
  char* const arguments[] = {program, nullptr};
  pid_t child = 0;
  int status = -1;
  Require(posix_spawn(&child, program, nullptr, nullptr, arguments, environ) == 0 &&
              waitpid(child, &status, 0) == child && status == 0,
          "/bin/true failed");
}

// pread enters the library as a symbol, and lseek and stat may do so through a patched site.
Figures OutsideTheMount(const std::string& /*folder*/) {
  const UniqueFd file = Open("/bin/true", O_RDONLY);
  const int fd = file.get();
  char byte = 0;
  struct stat info = {};
  return {
      FastestBatch(20, 20, RunTrue) / 1e6,
      FastestBatch(200, 1000,
                   [&] { Require(pread(fd, &byte, 1, 1) == 1 && byte == 'E', "pread"); }),
      FastestBatch(200, 1000, [&] { Require(lseek(fd, 7, SEEK_SET) == 7, "lseek"); }),
      FastestBatch(200, 1000, [&] { Require(stat("/usr/bin", &info) == 0, "stat"); }),
  };
}

// The kernel's free space moves with other programs, so there it is what the files say they take.
Figures SourceTree(Place& place) {
  const std::string tree = "/usr/include/linux";
  const std::string copy = place.folder() + "/copy";
  const auto free_bytes = [&] { return place.sandbox().EngineNumber("free_bytes").value(); };
  const uint64_t free_before = place.is_evfs() ? free_bytes() : 0;
  place.Run({"cp", "-r", tree, copy});
  place.Run({"sync", "--file-system", copy});
  place.Run({"diff", "-r", tree, copy});
  const uint64_t bytes =
      place.is_evfs() ? free_before - free_bytes() : std::stoull(place.Run({"du", "-sB1", copy}));
  return {static_cast<double>(bytes) / kMiB};
}

Figures DbBench(Place& place) {
  const auto run = [&](const std::string& name, test::Arguments flags) {
    flags.insert(flags.begin(), {"db_bench", "--db=" + place.folder(), "--benchmarks=" + name,
                                 "--num=1000000", "--seed=1"});
    const std::string output = place.Run(flags);
    const size_t line = output.find("\n" + name + " ");
    Require(line != std::string::npos, "db_bench gave no figure");
    Require(name != "readrandom" || output.find("(200000 of 200000 found)") != std::string::npos,
            "db_bench lost keys");
    return std::stod(output.substr(output.find(':', line) + 1));
  };
  return {run("fillseq", {}), run("readrandom", {"--use_existing_db", "--reads=200000"}),
          run("fillrandom", {}), run("fillsync", {"--writes=2000"})};
}

}  // namespace

std::vector<Case> ProgramCases() {
  return {
      {.name = "outside",
       .rows = {{"start a process", "ms", Adds(1.5)},
                {"pread outside the mount", "ns", Adds(20)},
                {"lseek outside the mount", "ns", Adds(20)},
                {"stat outside the mount", "ns", Adds(20)}},
       .in_worker = OutsideTheMount},
      {.name = "space",
       .rows = {{"space for Linux's headers", "MiB", TimesAsMuch(1.3)}},
       .in_driver = SourceTree},
      {.name = "db_bench",
       .rows = {{"db_bench fillseq", "us"},
                {"db_bench readrandom", "us"},
                {"db_bench fillrandom", "us"},
                {"db_bench fillsync", "us"}},
       .in_driver = DbBench,
       .slow = true},
  };
}

}  // namespace evfs::bench
