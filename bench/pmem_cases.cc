// A volume on a tmpfs file that libpmem is told to treat as persistent memory, against tmpfs
// itself.
#include <vector>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

constexpr uint32_t kCacheMiB = 32;

// The first pass fills the journal's pages in, which real persistent memory does not need.
Figures SyncedAppends(const std::string& folder) {
  constexpr size_t kCount = 50'000;
  constexpr size_t kBytes = 200;
  double ns = 0;
  for (const char* name : {"/first", "/second"}) {
    const UniqueFd file = Open(folder + name, O_RDWR | O_CREAT | O_EXCL | O_APPEND);
    std::vector<char> expected(kCount * kBytes);
    for (size_t at = 0; at < expected.size(); ++at) expected[at] = static_cast<char>(at % 251);
    const Stopwatch watch;
    for (size_t step = 0; step < kCount; ++step) {
      Require(write(file.get(), &expected[step * kBytes], kBytes) == kBytes, "write failed");
      Require(fsync(file.get()) == 0, "fsync failed");
    }
    ns = watch.ns_per(kCount);
    std::vector<char> content(expected.size());
    Require(pread(file.get(), content.data(), content.size(), 0) > 0 && content == expected,
            "wrong data");
  }
  return {ns};
}

// Each page holds its number. The first call makes the file, and the next reads it.
Figures RandomReads(const std::string& folder) {
  constexpr uint32_t kPages = 10 * kCacheMiB * kClusterPages;
  constexpr uint32_t kCount = 1'000'000;
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT);
  std::array<uint32_t, kPageBytes / sizeof(uint32_t)> page{};
  if (lseek(file.get(), 0, SEEK_END) == 0) {
    for (; page[0] < kPages; ++page[0]) {
      Require(write(file.get(), page.data(), kPageBytes) == kPageBytes, "write failed");
    }
    return {0};
  }
  Random random;
  const Stopwatch watch;
  for (uint32_t step = 0; step < kCount; ++step) {
    const uint32_t number = random.Below(kPages);
    Require(pread(file.get(), page.data(), kPageBytes, number * kPageBytes) == kPageBytes &&
                page[0] == number,
            "wrong data");
  }
  return {watch.ns_per(kCount)};
}

// Gives EvFS's time and tmpfs's, for the last of `runs`. Each run has a new engine.
std::pair<double, double> Compare(Place& place, const char* name, int runs) {
  test::Sandbox memory(place.sandbox().environment()["EVFS_DRIVER"], "/dev/shm");
  memory.environment()["PMEM_IS_PMEM_FORCE"] = "1";
  memory.environment()["EVFS_DEVICE"] = "pmem:" + memory.image();
  if (runs > 1) memory.environment()["EVFS_CACHE"] = std::to_string(kCacheMiB) + "M";
  Checked(memory.Format(runs > 1 ? "512M" : "256M"));
  const std::string self = test::BuildDirectory() + "/evfs-bench";
  std::pair<double, double> ns;
  for (int run = 0; run < runs; ++run) {
    ns.second = std::stod(Checked(test::Execute({{self, "--worker", name, memory.kernel_dir()}})));
    ns.first = std::stod(Checked(memory.Preloaded({self, "--worker", name, memory.mount()})));
    Checked(memory.StopEngine());
  }
  return ns;
}

Case OnPmem(const char* name, const std::string& title, decltype(RandomReads)* work, int runs,
            double times_as_long) {
  return {.name = name,
          .rows = {{title + " on emulated pmem", "ns"},
                   {title + " on tmpfs", "ns"},
                   {title + ", the first over the second", "x", AtMost(times_as_long)}},
          .in_worker = work,
          .in_driver =
              [=](Place& place) {
                const auto [evfs_ns, tmpfs_ns] = Compare(place, name, runs);
                return Figures{evfs_ns, tmpfs_ns, evfs_ns / tmpfs_ns};
              },
          .evfs_only = true};
}

}  // namespace

std::vector<Case> PmemCases() {
  return {OnPmem("pmem", "200 B append + fsync", SyncedAppends, 1, 4),
          OnPmem("pmem-read", "4 KiB read of 10x the cache", RandomReads, 2, 1 / 1.5)};
}

}  // namespace evfs::bench
