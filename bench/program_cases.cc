// Whole programs, and what the library costs one that never touches the mount.
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"
#include "evfs/client/runtime/kernel.h"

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

// Enters the kernel from generated code, which is the only kind that the library leaves alone.
template <typename... Arguments>
long Bare(long number, Arguments... arguments) {
  static const auto kEnter = [] {
    // mov %r8, %rax; mov %rcx, %r10; syscall; ret
    constexpr std::string_view kCode = "\x4c\x89\xc0\x49\x89\xca\x0f\x05\xc3";
    void* const page = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE | PROT_EXEC,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Require(page != MAP_FAILED, "mmap failed");
    kCode.copy(static_cast<char*>(page), kCode.size());
    return reinterpret_cast<long (*)(long, long, long, long, long)>(page);
  }();
  const std::array<long, 4> words = {AsWord(arguments)...};
  return kEnter(words[0], words[1], words[2], words[3], number);
}

// What a libc call costs beyond the bare system call. The two take turns, so that drift cancels.
template <typename Call, typename... Arguments>
double BeyondTheKernel(Call call, long number, Arguments... arguments) {
  std::vector<double> differences;
  for (int batch = 0; batch < 201; ++batch) {
    const double bare_ns = FastestBatch(1, 200, [&] { Bare(number, arguments...); });
    differences.push_back(FastestBatch(1, 200, call) - bare_ns);
  }
  return Median(differences);
}

// The first three enter the library as symbols, and access through a rewritten site. A missing
// name takes a second system call, since a symlink on its way might lead into a mount.
Figures OutsideTheMount(const std::string& /*folder*/) {
  const UniqueFd file = Open("/bin/true", O_RDONLY);
  const int fd = file.get();
  char byte = 0;
  struct stat info = {};
  const char* there = "/usr/bin";
  const char* missing = "/usr/bin/no such file";
  return {
      FastestBatch(10, 20, RunTrue) / 1e6,
      BeyondTheKernel([&] { Require(pread(fd, &byte, 1, 1) == 1 && byte == 'E', "pread"); },
                      SYS_pread64, fd, &byte, 1, 1),
      BeyondTheKernel([&] { Require(lseek(fd, 7, SEEK_SET) == 7, "lseek"); }, SYS_lseek, fd, 7,
                      SEEK_SET),
      BeyondTheKernel([&] { Require(stat(there, &info) == 0, "stat"); }, SYS_newfstatat, AT_FDCWD,
                      there, &info),
      BeyondTheKernel([&] { Require(access(there, F_OK) == 0, "access"); }, SYS_access, there,
                      F_OK),
      BeyondTheKernel([&] { Require(stat(missing, &info) != 0, "stat"); }, SYS_newfstatat, AT_FDCWD,
                      missing, &info),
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
                {"pread outside the mount, beyond the system call", "ns", Adds(20)},
                {"lseek outside the mount, the same", "ns", Adds(20)},
                {"stat outside the mount, the same", "ns", Adds(20)},
                {"access outside the mount, the same", "ns", Adds(20)},
                {"stat of a missing name outside the mount, the same", "ns", Adds(20)}},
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
