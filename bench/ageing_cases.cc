// A volume in its later life: stalls, ageing, backups and size.
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <sstream>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

// The longest append and fsync, in milliseconds, while `load` runs in another thread.
double LongestSyncDuring(int fd, const std::function<void()>& load) {
  const std::string line(200, 'x');
  std::future<void> loaded = std::async(std::launch::async, load);
  double longest_ms = 0;
  while (loaded.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    const Stopwatch watch;
    Require(write(fd, line.data(), line.size()) == std::ssize(line) && fsync(fd) == 0, "append");
    longest_ms = std::max(longest_ms, watch.ms());
  }
  loaded.get();
  return longest_ms;
}

UniqueFd OpenLog(const std::string& path) { return Open(path, O_WRONLY | O_CREAT | O_APPEND); }

void WriteLarge(const std::string& path, uint64_t bytes) {
  const UniqueFd file = OpenLog(path);
  const std::string piece(kMiB, 'x');
  for (uint64_t at = 0; at < bytes; at += kMiB)
    Require(write(file.get(), piece.data(), kMiB) == kMiB, "write");
  Require(fsync(file.get()) == 0, "fsync");
}

Figures StallsWithManyFiles(const std::string& folder) {
  constexpr uint32_t kFiles = 1'000'000;
  const auto path = [&](uint32_t number) {
    return fmt::format("{}/{}/{}", folder, number / 1000, number);
  };
  for (uint32_t number = 0; number < kFiles; ++number) {
    if (number % 1000 == 0) mkdir(fmt::format("{}/{}", folder, number / 1000).c_str(), 0755);
    Open(path(number), O_WRONLY | O_CREAT);
  }
  const UniqueFd log = OpenLog(folder + "/log");
  Require(syncfs(log.get()) == 0, "syncfs");
  const double touched_ms = LongestSyncDuring(log.get(), [&] {
    for (uint32_t step = 0; step < 2 * kFiles; ++step)
      Require(utimensat(AT_FDCWD, path(step % kFiles).c_str(), nullptr, 0) == 0, "touch");
  });
  return {touched_ms, LongestSyncDuring(log.get(), [&] {
            for (uint32_t number = 0; number < kFiles; ++number)
              Require(unlink(path(number).c_str()) == 0, "unlink");
          })};
}

// The appends go to the punched file. A kernel's file system that is large is not filled for this.
Figures StallAfterPunch(const std::string& folder) {
  WriteLarge(folder + "/large", 4 * kGiB);
  struct statvfs space = {};
  Require(statvfs(folder.c_str(), &space) == 0, "statvfs");
  const uint64_t ballast_bytes = space.f_bavail * space.f_frsize - 128 * kMiB;
  if (ballast_bytes < 8 * kGiB)
    Require(fallocate(OpenLog(folder + "/ballast").get(), 0, 0, ballast_bytes) == 0, "fallocate");
  const UniqueFd large = OpenLog(folder + "/large");
  Require(fallocate(large.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 2 * kGiB) == 0 &&
              fsync(large.get()) == 0,
          "punch");
  return {LongestSyncDuring(large.get(), [&] { WriteLarge(folder + "/next", 3 * kGiB / 2); })};
}

Figures StallDuringScan(const std::string& folder) {
  WriteLarge(folder + "/large", 4 * kGiB);
  const UniqueFd large = Open(folder + "/large", O_RDONLY);
  Require(posix_fadvise(large.get(), 0, 0, POSIX_FADV_DONTNEED) == 0, "fadvise");
  return {LongestSyncDuring(OpenLog(folder + "/log").get(), [&] {
    std::string piece(128 * kKiB, '\0');
    for (uint64_t at = 0; at < 4 * kGiB; at += piece.size()) {
      Require(read(large.get(), piece.data(), piece.size()) == std::ssize(piece) && piece[0] == 'x',
              "wrong data");
    }
  })};
}

Figures Ageing(Place& place) {
  Checked(place.sandbox().Format("2G"));
  place.Reset();
  std::istringstream out(place.Run({test::Program("age"), place.folder(), "20"}));
  std::array<double, 4> seconds{};
  for (double& each : seconds) out >> each;
  place.Remake();
  return {seconds[2] / seconds[0], seconds[3] / seconds[1]};
}

// How much longer each takes while backups of 2 GiB follow each other.
Figures DuringBackup(Place& place) {
  const std::string copy = place.sandbox().Path("copy.img");
  const auto fio = [&](const char* flag) {
    const Stopwatch watch;
    place.Run({"fio", "--name=file", "--directory=" + place.folder(), "--size=2g", "--rw=randwrite",
               "--bs=8k", "--number_ios=20000", flag});
    return watch.ms();
  };
  const std::array<std::function<double()>, 3> loads{
      [&] { return fio("--fdatasync=1"); }, [&] { return fio("--direct=1"); },
      [&] {
        const Stopwatch watch;
        place.Run({"db_bench", "--db=" + place.folder() + "/db", "--benchmarks=fillrandom",
                   "--num=1000000"});
        return watch.ms();
      }};
  place.Run({"dd", "if=/dev/urandom", "of=" + place.folder() + "/file.0.0", "bs=1M", "count=2048",
             "conv=fsync"});
  Figures figures;
  for (const auto& load : loads) {
    const double alone_ms = load();
    std::atomic<bool> done = false;
    std::future<void> backups = std::async(std::launch::async, [&] {
      while (!done) {
        Checked(place.sandbox().Evfs({"backup", place.sandbox().image(), copy}));
        std::filesystem::remove(copy);
      }
    });
    figures.emplace_back(load() / alone_ms);
    done = true;
    backups.get();
  }
  return figures;
}

Figures FourTebibytes(Place& place) {
  const std::string files = "5000000";
  const test::Sandbox& sandbox = place.sandbox();
  const auto restart_ms = [&](const std::string& path) {
    Require(sandbox.KillEngine(), "cannot kill the engine");
    const Stopwatch watch;
    place.Run({"cat", place.folder() + path});
    return watch.ms();
  };
  Checked(sandbox.StopEngine());
  const Stopwatch watch;
  Checked(sandbox.Evfs({"mkfs", sandbox.image(), "--force", "--sparse", "--size", "4T"}));
  Figures figures{watch.ms()};
  for (const std::string& count : {std::string("1"), files}) {
    place.Reset();
    place.Run({test::Program("many_files"), "make", place.folder(), count});
    figures.emplace_back(restart_ms("/0/file-0"));
    figures.emplace_back(place.EngineResidentBytes() / kMiB);
  }
  place.Run({test::Program("many_files"), "check", place.folder(), files});
  place.Remake();
  return figures;
}

}  // namespace

std::vector<Case> AgeingCases() {
  const auto stall = [](const char* during) {
    return Row{fmt::format("longest append + fsync, {}", during), "ms", TimesAsMuch(2)};
  };
  const auto slowed = [](const char* load) {
    return Row{fmt::format("{}, during backups over alone", load), "x", AtMost(2)};
  };
  return {
      {.name = "stall-files",
       .rows = {stall("1,000,000 files touched"), stall("1,000,000 files removed")},
       .in_worker = StallsWithManyFiles,
       .needs_drive = true,
       .slow = true},
      {.name = "stall-punch",
       .rows = {stall("2 GiB punched and wanted")},
       .in_worker = StallAfterPunch,
       .needs_drive = true,
       .slow = true},
      {.name = "stall-scan",
       .rows = {stall("a scan of 4 times the cache")},
       .in_worker = StallDuringScan,
       .cache = "1G",
       .needs_drive = true,
       .slow = true},
      {.name = "ageing",
       .rows = {{"writes, aged over fresh", "x", AtMost(1.25)},
                {"cold reads, aged over fresh", "x", AtMost(1.25)}},
       .in_driver = Ageing,
       .cache = "512M",
       .evfs_only = true,
       .slow = true},
      {.name = "backup",
       .rows = {slowed("overwrite + fdatasync"), slowed("direct overwrite"),
                slowed("db_bench fillrandom")},
       .in_driver = DuringBackup,
       .evfs_only = true,
       .slow = true},
      {.name = "4-tib",
       .rows = {{"mkfs of 4 TiB", "ms", AtMost(10'000)},
                {"usable after a kill, 1 file", "ms"},
                {"memory, 1 file", "MiB"},
                {"usable after a kill, 5,000,000 files", "ms", AtMost(5000)},
                {"memory, 5,000,000 files", "MiB"}},
       .in_driver = FourTebibytes,
       .evfs_only = true,
       .slow = true},
  };
}

}  // namespace evfs::bench
