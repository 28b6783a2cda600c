// `evfs mount`. The kernel's figures are through libfuse's example passthrough_ll, if
// BENCH_PASSTHROUGH names a built one.
#include <sys/stat.h>

#include <filesystem>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

constexpr uint64_t kCalls = 5000;
constexpr uint32_t kFileBytes = 4 * kMiB;

Figures Calls(const std::string& folder) {
  const std::string path = folder + "/file";
  const std::string other = folder + "/other";
  const UniqueFd file = Open(path, O_RDWR | O_CREAT);
  std::array<uint64_t, kPageBytes / sizeof(uint64_t)> block = {};
  Random random;
  const auto write = [&](uint32_t bytes, uint64_t offset) {
    block[0] = offset;
    Require(pwrite(file.get(), &block, bytes, offset) == bytes, "pwrite failed");
  };
  const auto place = [&](uint32_t bytes) { return random.Below(kFileBytes / bytes) * bytes; };
  const auto read = [&](uint64_t) {
    const uint64_t offset = place(kPageBytes);
    Require(pread(file.get(), &block, kPageBytes, offset) == kPageBytes && block[0] == offset,
            "wrong data");
  };
  for (uint64_t offset = 0; offset < kFileBytes; offset += kPageBytes) write(kPageBytes, offset);
  Microseconds(kCalls, read);
  struct stat about = {};
  return {Microseconds(kCalls, read),
          Microseconds(kCalls, [&](uint64_t) { write(64, place(64)); }),
          Microseconds(kCalls, [&](uint64_t) { write(kPageBytes, place(kPageBytes)); }),
          Microseconds(kCalls,
                       [&](uint64_t) {
                         Require(stat(path.c_str(), &about) == 0 && about.st_size == kFileBytes,
                                 "wrong size");
                       }),
          Microseconds(kCalls, [&](uint64_t) { Open(path, O_RDONLY); }),
          Microseconds(kCalls, [&](uint64_t) {
            Open(other, O_WRONLY | O_CREAT | O_EXCL);
            Require(unlink(other.c_str()) == 0, "unlink failed");
          })};
}

class Mounted {
 public:
  Mounted(Place& place, const char* passthrough, bool cached)
      : folder_(place.sandbox().Path("fuse")) {
    std::filesystem::create_directory(folder_);
    const std::string source = "source=" + place.sandbox().kernel_dir();
    test::Arguments ours = {"mount", place.sandbox().image(), folder_};
    if (cached) ours.push_back("--exclusive");
    Checked(place.is_evfs() ? place.sandbox().Evfs(ours)
                            : test::Execute({{passthrough, "-o", source, "-o",
                                              cached ? "cache=auto" : "cache=never", folder_}}));
  }
  ~Mounted() { test::Execute({{"fusermount3", "-u", folder_}}); }

  std::string work() const { return folder_ + "/work"; }

 private:
  const std::string folder_;
};

Case Through(const std::string& name, const std::string& title, bool cached) {
  const char* const passthrough = getenv("BENCH_PASSTHROUGH");
  Case made{.name = name, .rows = {}, .evfs_only = passthrough == nullptr, .slow = true};
  for (const char* call : {"cached 4 KiB read", "64 B write", "4 KiB write", "stat", "open + close",
                           "create + unlink"}) {
    made.rows.push_back({title + ": " + call, "us", made.evfs_only ? Goal() : TimesFaster(1)});
  }
  made.in_driver = [=](Place& place) { return Calls(Mounted(place, passthrough, cached).work()); };
  return made;
}

}  // namespace

std::vector<Case> FuseCases() {
  return {Through("fuse", "FUSE", false), Through("fuse-cached", "FUSE with caches", true)};
}

}  // namespace evfs::bench
