// Reads and writes by one thread. A write case ends when a stat shows that all its writes are
// applied, so nothing is left waiting in a ring. Only the fsync case waits for the device.
#include <sys/stat.h>

#include <algorithm>
#include <numeric>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

constexpr uint64_t kFileBytes = 64 * kMiB;

using Words = std::vector<uint64_t>;
constexpr uint64_t kWordBytes = sizeof(uint64_t);

void WriteAt(int fd, const Words& block, uint64_t offset) {
  const size_t bytes = block.size() * kWordBytes;
  Require(pwrite(fd, block.data(), bytes, offset) == static_cast<ssize_t>(bytes), "pwrite failed");
}

void ReadAt(int fd, Words& block, uint64_t offset) {
  const size_t bytes = block.size() * kWordBytes;
  Require(pread(fd, block.data(), bytes, offset) == static_cast<ssize_t>(bytes), "pread failed");
}

void RequireSize(int fd, uint64_t bytes) {
  struct stat info = {};
  Require(fstat(fd, &info) == 0 && static_cast<uint64_t>(info.st_size) == bytes, "wrong size");
}

void RequireContent(int fd, const Words& expected) {
  Words content(expected.size());
  ReadAt(fd, content, 0);
  Require(content == expected, "wrong data");
}

// Each word holds its own index.
Words Numbered(uint64_t bytes) {
  Words words(bytes / kWordBytes);
  std::iota(words.begin(), words.end(), 0);
  return words;
}

// Written page by page, since the size of the first writes sets that of the kernel's folios.
UniqueFd MakeCachedFile(const std::string& folder, const Words& content) {
  UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL);
  for (uint64_t offset = 0; offset < kFileBytes; offset += kPageBytes) {
    const auto page = content.begin() + offset / kWordBytes;
    WriteAt(file.get(), Words(page, page + kPageBytes / kWordBytes), offset);
  }
  Require(fsync(file.get()) == 0, "fsync failed");
  RequireContent(file.get(), content);
  return file;
}

void Stamp(Words& block, uint64_t step) { block.front() = block.back() = ~step; }

double RandomWrites(const std::string& folder, uint64_t block_bytes, uint64_t count) {
  Words expected = Numbered(kFileBytes);
  const UniqueFd file = MakeCachedFile(folder, expected);
  Words block = Numbered(block_bytes);
  const uint32_t blocks = kFileBytes / block_bytes;

  Random random;
  const Stopwatch watch;
  for (uint64_t step = 0; step < count; ++step) {
    Stamp(block, step);
    WriteAt(file.get(), block, random.Below(blocks) * block_bytes);
  }
  RequireSize(file.get(), kFileBytes);
  const double ns = watch.ns_per(count);

  random = {};
  for (uint64_t step = 0; step < count; ++step) {
    Stamp(block, step);
    std::ranges::copy(block, expected.begin() + random.Below(blocks) * block.size());
  }
  RequireContent(file.get(), expected);
  return ns;
}

double Appends(const std::string& folder, uint64_t block_bytes, uint64_t count, bool sync) {
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL | O_APPEND);
  Words block = Numbered(block_bytes);

  const Stopwatch watch;
  for (uint64_t step = 0; step < count; ++step) {
    Stamp(block, step);
    const ssize_t written = write(file.get(), block.data(), block_bytes);
    Require(written == static_cast<ssize_t>(block_bytes), "write failed");
    if (sync) Require(fsync(file.get()) == 0, "fsync failed");
  }
  RequireSize(file.get(), count * block_bytes);
  const double ns = watch.ns_per(count);

  Words expected;
  for (uint64_t step = 0; step < count; ++step) {
    Stamp(block, step);
    expected.insert(expected.end(), block.begin(), block.end());
  }
  RequireContent(file.get(), expected);
  return ns;
}

double RandomReads(const std::string& folder, uint64_t block_bytes, uint64_t count) {
  const UniqueFd file = MakeCachedFile(folder, Numbered(kFileBytes));
  Words block = Numbered(block_bytes);
  const uint32_t blocks = kFileBytes / block_bytes;

  Random random;
  const Stopwatch watch;
  for (uint64_t step = 0; step < count; ++step) {
    const uint64_t word = random.Below(blocks) * block.size();
    ReadAt(file.get(), block, word * kWordBytes);
    Require(block.front() == word && block.back() == word + block.size() - 1, "wrong data");
  }
  return watch.ns_per(count);
}

template <typename... Parameters, typename... Values>
Case PerCall(const char* name, const char* title, Goal goal,
             double (*measure)(const std::string&, Parameters...), Values... values) {
  return {.name = name, .rows = {{title, "ns", goal}}, .in_worker = [=](const std::string& folder) {
            return Figures{measure(folder, values...)};
          }};
}

}  // namespace

std::vector<Case> DataCases() {
  return {
      PerCall("write-64", "64 B random write", TimesFaster(5), RandomWrites, 64, 1'000'000),
      PerCall("append-64", "64 B append", TimesFaster(4), Appends, 64, kFileBytes / 64, false),
      PerCall("write-4k", "4 KiB random write", {}, RandomWrites, 4096, 300'000),
      PerCall("append-4k", "4 KiB append", {}, Appends, 4096, kFileBytes / 4096, false),
      PerCall("read-64", "64 B cached read", {}, RandomReads, 64, 1'000'000),
      PerCall("read-4k", "4 KiB cached read", TimesFaster(1.3), RandomReads, 4096, 500'000),
      PerCall("fsync", "200 B append + fsync", {}, Appends, 200, 1000, true),
  };
}

}  // namespace evfs::bench
