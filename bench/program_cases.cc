// Whole programs, and what the library costs one that never touches the mount.
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>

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

// 500 folders of 100 files, of up to 8 KiB each. It is made once.
const std::string& Archive() {
  static const test::Sandbox kBox("", "/dev/shm");
  static const std::string kPath = [] {
    Random random;
    for (int file = 0; file < 50'000; ++file) {
      const std::string folder = kBox.Path("tree/" + std::to_string(file / 100));
      std::filesystem::create_directories(folder);
      test::WriteFile(folder + "/file-" + std::to_string(file),
                      std::string(1 + random.Below(8 * kKiB), static_cast<char>(file)));
    }
    Checked(
        test::Execute({{"tar", "--remove-files", "-cf", "tree.tar", "tree"}, {}, kBox.Path("")}));
    return kBox.Path("tree.tar");
  }();
  return kPath;
}

Figures Tree(Place& place) {
  const std::string& archive = Archive();
  Figures figures;
  const auto measure = [&](const char* script) {
    const Meter meter;
    std::string output = place.Run({"sh", "-ec", script, place.folder(), archive});
    figures.push_back(meter.Per(1, kMillisecondNs));
    return output;
  };
  measure("tar -C $0 -xf $1; sync -f $0");
  place.Run({"tar", "-C", place.folder(), "--compare", "-f", archive});
  Require(measure("find $0 -type f | wc -l; du -s $0").starts_with("50000\n"), "files are missing");
  Require(measure("rm -r $0/tree; sync -f $0; ls $0").empty(), "files are left");
  return figures;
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
      {.name = "tree",
       .rows = {{"tar unpack, 50,000 files", "ms", TimesFaster(3)},
                {"find and du", "ms", TimesFaster(2)},
                {"rm -r", "ms", TimesFaster(3)}},
       .in_driver = Tree,
       .slow = true},
  };
}

}  // namespace evfs::bench
