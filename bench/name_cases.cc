// Calls on names, by one thread, with absolute paths.
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>

#include "bench/case.h"
#include "bench/measure.h"

namespace evfs::bench {
namespace {

std::vector<std::string> Paths(const std::string& prefix, uint32_t count) {
  std::vector<std::string> paths;
  for (uint32_t i = 0; i < count; ++i) paths.push_back(prefix + std::to_string(i));
  return paths;
}

void RequireEntries(const std::string& folder, const char* prefix, uint32_t expected) {
  uint32_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    Require(entry.path().filename().string().starts_with(prefix), "wrong name");
    ++count;
  }
  Require(count == expected, "wrong number of names");
}

// File N is N bytes long.
Figures LookUp(const std::string& folder) {
  constexpr uint32_t kFiles = 1000;
  constexpr uint32_t kCalls = 300'000;
  const std::vector<std::string> paths = Paths(folder + "/file-", kFiles);
  for (uint32_t i = 0; i < kFiles; ++i) {
    Require(ftruncate(Open(paths[i], O_WRONLY | O_CREAT).get(), i) == 0, "ftruncate failed");
  }

  Random random;
  const Stopwatch stats;
  for (uint32_t call = 0; call < kCalls; ++call) {
    const uint32_t i = random.Below(kFiles);
    struct stat info;
    Require(stat(paths[i].c_str(), &info) == 0 && info.st_size == i, "wrong size");
  }
  const double stat_ns = stats.ns_per(kCalls);

  const Stopwatch opens;
  for (uint32_t call = 0; call < kCalls; ++call) Open(paths[random.Below(kFiles)], O_RDONLY);
  return {stat_ns, opens.ns_per(kCalls)};
}

Figures ChangeNames(const std::string& folder) {
  constexpr uint32_t kFiles = 20'000;
  const std::vector<std::string> first = Paths(folder + "/first-", kFiles);
  const std::vector<std::string> second = Paths(folder + "/second-", kFiles);
  Figures figures;

  Stopwatch watch;
  for (const std::string& path : first) Open(path, O_WRONLY | O_CREAT | O_EXCL);
  figures.push_back(watch.ns_per(kFiles));
  RequireEntries(folder, "first-", kFiles);

  watch = {};
  for (uint32_t i = 0; i < kFiles; ++i) {
    Require(rename(first[i].c_str(), second[i].c_str()) == 0, "rename failed");
  }
  figures.push_back(watch.ns_per(kFiles));
  RequireEntries(folder, "second-", kFiles);

  watch = {};
  for (const std::string& path : second) Require(unlink(path.c_str()) == 0, "unlink failed");
  figures.push_back(watch.ns_per(kFiles));
  RequireEntries(folder, "", 0);
  return figures;
}

}  // namespace

std::vector<Case> NameCases() {
  return {
      {.name = "stat",
       .rows = {{"stat", "ns", TimesFaster(2)}, {"open + close", "ns"}},
       .in_worker = LookUp},
      {.name = "names",
       .rows = {{"create + close", "ns"}, {"rename", "ns"}, {"unlink", "ns"}},
       .in_worker = ChangeNames},
  };
}

}  // namespace evfs::bench
