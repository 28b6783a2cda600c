// A volume on a tmpfs file that libpmem is told to treat as persistent memory, against tmpfs
// itself.
#include <vector>

#include "bench/case.h"
#include "bench/measure.h"

namespace evfs::bench {
namespace {

constexpr const char* kName = "pmem";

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

Figures Compare(Place& place) {
  test::Sandbox memory(place.sandbox().environment()["EVFS_DRIVER"], "/dev/shm");
  memory.environment()["PMEM_IS_PMEM_FORCE"] = "1";
  memory.environment()["EVFS_DEVICE"] = "pmem:" + memory.image();
  Checked(memory.Format("256M"));
  const std::string self = test::BuildDirectory() + "/evfs-bench";
  const double tmpfs_ns =
      std::stod(Checked(test::Execute({{self, "--worker", kName, memory.kernel_dir()}})));
  const double evfs_ns =
      std::stod(Checked(memory.Preloaded({self, "--worker", kName, memory.mount()})));
  return {evfs_ns, tmpfs_ns, evfs_ns / tmpfs_ns};
}

}  // namespace

std::vector<Case> PmemCases() {
  return {{.name = kName,
           .rows = {{"200 B append + fsync on emulated pmem", "ns"},
                    {"the same on tmpfs itself", "ns"},
                    {"the first over the second", "x", AtMost(4)}},
           .in_worker = SyncedAppends,
           .in_driver = Compare,
           .evfs_only = true}};
}

}  // namespace evfs::bench
