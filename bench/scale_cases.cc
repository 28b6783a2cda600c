// Many files, and large ones.
#include <fmt/core.h>
#include <sys/stat.h>

#include <array>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

// From no engine to a program having read the file, which starts one.
double ReadAfterKill(Place& place, const std::string& path, const std::string& content) {
  Require(place.sandbox().KillEngine(), "cannot kill the engine");
  const Stopwatch watch;
  Require(place.Run({"cat", path}) == content, "wrong data");
  return watch.ms();
}

// Folders of 1,000 files, each of which holds its own number. Memory is what the restarted engine
// has resident, less what it has for a volume with one file.
std::array<double, 2> Recover(Place& place, uint32_t files) {
  const std::string program = test::Program("many_files");
  place.Remake();
  place.Reset();
  place.Run({program, "make", place.folder(), "1"});
  ReadAfterKill(place, place.folder() + "/0/file-0", "0\n");
  const double base_bytes = place.EngineResidentBytes();

  place.Reset();
  place.Run({program, "make", place.folder(), std::to_string(files)});
  const std::string last = std::to_string(files - 1);
  const double ms = ReadAfterKill(
      place, place.folder() + "/" + std::to_string((files - 1) / 1000) + "/file-" + last,
      last + "\n");
  const double bytes = place.EngineResidentBytes() - base_bytes;
  place.Run({program, "check", place.folder(), std::to_string(files)});
  place.Remake();
  return {ms, bytes / files};
}

Figures Recovery(Place& place) {
  const auto small = Recover(place, 100'000);
  const auto large = Recover(place, 1'000'000);
  return {small[0], large[0], large[0] / small[0], small[1], large[1]};
}

// Nanoseconds for a create, a stat, a rename and an unlink, with `files` in the folder. The names
// are spread over all of it.
std::array<double, 4> NameCosts(const std::string& folder, uint32_t files) {
  constexpr uint32_t kCalls = 20'000;
  const auto path = [&](uint64_t number) { return fmt::format("{}/{}-{}", folder, files, number); };
  const auto time = [](const auto& call) {
    const Stopwatch watch;
    for (uint32_t step = 0; step < kCalls; ++step) call(step);
    return watch.ns_per(kCalls);
  };
  const auto create = [&](uint32_t number) { Open(path(number), O_WRONLY | O_CREAT | O_EXCL); };
  const auto scattered = [&](uint64_t step) { return path(step * 7919 * 101 % files); };
  for (uint32_t number = kCalls; number < files; ++number) create(number);
  const double create_ns = time(create);
  struct stat info = {};
  // A program's first look at each page of the names costs it a fault.
  for (uint32_t number = 0; number < files; ++number) stat(path(number).c_str(), &info);
  return {
      create_ns,
      time([&](uint32_t step) { Require(stat(scattered(step).c_str(), &info) == 0, "stat"); }),
      time([&](uint32_t step) {
        Require(rename(scattered(step).c_str(), (scattered(step) + "x").c_str()) == 0, "rename");
      }),
      time(
          [&](uint32_t step) { Require(unlink((scattered(step) + "x").c_str()) == 0, "unlink"); })};
}

Figures LargeFolder(const std::string& folder) {
  const std::array<double, 4> small = NameCosts(folder, 20'000);
  const std::array<double, 4> large = NameCosts(folder, 2'000'000);
  return {large[0] / small[0], large[1] / small[1], large[2] / small[2], large[3] / small[3]};
}

// Nanoseconds for a read and a write of 4 KiB in a cached file. Each page holds its number.
std::array<double, 2> DataCosts(const std::string& path, uint32_t pages) {
  constexpr uint32_t kCalls = 50'000;
  const UniqueFd file = Open(path, O_RDWR | O_CREAT | O_EXCL);
  std::array<uint64_t, kPageBytes / sizeof(uint64_t)> page{};
  const auto write_page = [&](uint64_t number) {
    page[0] = number;
    Require(pwrite(file.get(), &page, kPageBytes, number * kPageBytes) == kPageBytes, "pwrite");
  };
  const auto read_page = [&](uint64_t number) {
    Require(pread(file.get(), &page, kPageBytes, number * kPageBytes) > 0 && page[0] == number,
            "wrong data");
  };
  for (uint32_t number = 0; number < pages; ++number) write_page(number);
  Require(fsync(file.get()) == 0, "fsync failed");
  for (uint32_t number = 0; number < pages; ++number) read_page(number);

  Random random;
  const Stopwatch reads;
  for (uint32_t call = 0; call < kCalls; ++call) read_page(random.Below(pages));
  const double read_ns = reads.ns_per(kCalls);
  const Stopwatch writes;
  for (uint32_t call = 0; call < kCalls; ++call) write_page(random.Below(pages));
  read_page(0);
  return {read_ns, writes.ns_per(kCalls)};
}

Figures LargeFile(const std::string& folder) {
  const std::array<double, 2> small = DataCosts(folder + "/small", 64 * kMiB / kPageBytes);
  const std::array<double, 2> large = DataCosts(folder + "/large", 8 * kGiB / kPageBytes);
  return {large[0] / small[0], large[1] / small[1]};
}

}  // namespace

std::vector<Case> ScaleCases() {
  const auto growth = [](const char* call, const char* sizes) {
    return Row{fmt::format("{}, {}", call, sizes), "x", AtMost(2)};
  };
  const char* const files = "2,000,000 files over 20,000";
  const char* const bytes = "8 GiB file over 64 MiB";
  return {
      {.name = "recovery",
       .rows = {{"usable after a kill, 100,000 files", "ms"},
                {"usable after a kill, 1,000,000 files", "ms", AtMost(2000)},
                {"the second over the first", "x", AtMost(10)},
                {"memory per file, 100,000 files", "B"},
                {"memory per file, 1,000,000 files", "B", AtMost(256)}},
       .in_driver = Recovery,
       .evfs_only = true,
       .slow = true},
      {.name = "large-folder",
       .rows = {growth("create", files), growth("stat", files), growth("rename", files),
                growth("unlink", files)},
       .in_worker = LargeFolder,
       .evfs_only = true,
       .slow = true},
      {.name = "large-file",
       .rows = {growth("4 KiB read", bytes), growth("4 KiB write", bytes)},
       .in_worker = LargeFile,
       .cache = "9G",
       .evfs_only = true,
       .slow = true},
  };
}

}  // namespace evfs::bench
