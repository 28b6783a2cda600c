// Short sequences of calls, back to back, in which each call depends on the one before.
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>

#include "bench/case.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

constexpr size_t kRecordBytes = 200;

Figure Repeated(uint64_t count, const auto& sequence, double unit_ns = 1) {
  Meter meter;
  meter.Repeat(count, sequence);
  return meter.Per(count, unit_ns);
}

Figures Pairs(const std::string& folder) {
  constexpr uint64_t kCount = 100'000;
  const UniqueFd file = Open(folder + "/records", O_RDWR | O_CREAT | O_EXCL);
  const UniqueFd log = Open(folder + "/log", O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  const auto read_back = [&](uint64_t step) {
    RequireReadBack(file.get(), step, step % 5000 * kRecordBytes);
  };
  const std::array<char, kRecordBytes> record{};
  const auto append = [&](uint64_t step) {
    struct stat info;
    Require(write(log.get(), record.data(), kRecordBytes) == kRecordBytes &&
                fstat(log.get(), &info) == 0 &&
                static_cast<uint64_t>(info.st_size) == (step + 1) * kRecordBytes,
            "wrong size");
  };
  const auto lock = [&](uint64_t /*step*/) {
    for (const short type : {F_WRLCK, F_UNLCK}) {
      const struct flock byte = {type, SEEK_SET, 100, 1, 0};
      Require(fcntl(file.get(), F_SETLK, &byte) == 0, "a lock failed");
    }
  };
  return {Repeated(kCount, read_back), Repeated(kCount, append), Repeated(kCount, lock)};
}

Figures TemporaryFiles(const std::string& folder) {
  const std::string path = folder + "/temporary";
  return {Repeated(20'000, [&](uint64_t step) {
    RequireReadBack(Open(path, O_RDWR | O_CREAT | O_EXCL).get(), step, 0);
    Require(unlink(path.c_str()) == 0, "unlink failed");
  })};
}

Figures Forks(const std::string& folder) {
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL);
  const auto fork_and_wait = [](uint64_t /*step*/) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    int status = -1;
    Require(waitpid(child, &status, 0) == child && status == 0, "a child failed");
  };
  return {Repeated(500, fork_and_wait, kMicrosecondNs)};
}

// Random blocks of a file that is on the device.
Figure SyncedOverwrites(const std::string& path, size_t bytes, int flags) {
  constexpr uint32_t kBlocks = 1024;
  const std::string block(bytes, 'x');
  const auto put = [&](const UniqueFd& file, uint32_t number) {
    Require(pwrite(file.get(), block.data(), bytes, number * bytes) == std::ssize(block),
            "pwrite failed");
  };
  const UniqueFd plain = Open(path, O_WRONLY | O_CREAT | O_EXCL);
  for (uint32_t number = 0; number < kBlocks; ++number) put(plain, number);
  Require(fsync(plain.get()) == 0, "fsync failed");
  const UniqueFd file = Open(path, O_WRONLY | flags);
  Random random;
  const auto overwrite = [&](uint64_t /*step*/) {
    put(file, random.Below(kBlocks));
    Require(flags == O_DSYNC || fdatasync(file.get()) == 0, "fdatasync failed");
  };
  return Repeated(1000, overwrite, kMicrosecondNs);
}

Figures CrowdedSyncs(const std::string& folder) {
  const auto crowd = Crowd();
  const UniqueFd log = Open(folder + "/log", O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  const std::array<char, kRecordBytes> record{};
  const auto append = [&](uint64_t /*step*/) {
    Require(write(log.get(), record.data(), kRecordBytes) == kRecordBytes && fsync(log.get()) == 0,
            "write failed");
  };
  return {SyncedOverwrites(folder + "/table", kPageBytes, O_DSYNC),
          Repeated(1000, append, kMicrosecondNs)};
}

}  // namespace

std::vector<Case> SequenceCases() {
  return {
      {.name = "pairs",
       .rows = {{"write 200 B and read it back", "ns", TimesFaster(4)},
                {"200 B append + fstat", "ns", TimesFaster(6)},
                {"lock + unlock", "ns", TimesFaster(3)}},
       .in_worker = Pairs},
      {.name = "temporary",
       .rows = {{"create, write, read, close and unlink", "ns", TimesFaster(8)}},
       .in_worker = TemporaryFiles},
      {.name = "fork",
       .rows = {{"fork + wait, with a file open", "us", TimesFaster(0.8)}},
       .in_worker = Forks},
      {.name = "overwrite",
       .rows = {{"4 KiB write with O_DSYNC", "us", TimesFaster(1.1)},
                {"8 KiB overwrite + fdatasync", "us", TimesFaster(1.05)}},
       .in_worker =
           [](const std::string& folder) {
             return Figures{SyncedOverwrites(folder + "/first", kPageBytes, O_DSYNC),
                            SyncedOverwrites(folder + "/second", 2 * kPageBytes, 0)};
           },
       .needs_drive = true},
      {.name = "crowded",
       .rows = {{"all cores busy: 4 KiB write with O_DSYNC", "us"},
                {"all cores busy: 200 B append + fsync", "us"}},
       .in_worker = CrowdedSyncs,
       .needs_drive = true},
  };
}

}  // namespace evfs::bench
