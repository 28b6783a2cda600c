// Reads and writes by one thread. A write case ends when a stat shows that all its writes are
// applied, so nothing is left waiting in a ring. Its second row also has the final fsync.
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

Figures FinishWrites(int fd, const Meter& meter, uint64_t count, uint64_t size_bytes) {
  RequireSize(fd, size_bytes);
  const Figure cached = meter.Per(count);
  Require(fsync(fd) == 0, "fsync failed");
  return {cached, meter.Per(count)};
}

Figures RandomWrites(const std::string& folder, uint64_t block_bytes, uint64_t count) {
  Words expected = Numbered(kFileBytes);
  const UniqueFd file = MakeCachedFile(folder, expected);
  Words block = Numbered(block_bytes);
  const uint32_t blocks = kFileBytes / block_bytes;

  Random random;
  Meter meter;
  meter.Repeat(count, [&](uint64_t step) {
    Stamp(block, step);
    WriteAt(file.get(), block, random.Below(blocks) * block_bytes);
  });
  const Figures figures = FinishWrites(file.get(), meter, count, kFileBytes);

  random = {};
  for (uint64_t step = 0; step < count; ++step) {
    Stamp(block, step);
    std::ranges::copy(block, expected.begin() + random.Below(blocks) * block.size());
  }
  RequireContent(file.get(), expected);
  return figures;
}

void Append(int fd, Words& block, uint64_t step) {
  Stamp(block, step);
  const size_t bytes = block.size() * kWordBytes;
  Require(write(fd, block.data(), bytes) == static_cast<ssize_t>(bytes), "write failed");
}

void RequireAppended(int fd, Words block, uint64_t count) {
  Words expected;
  for (uint64_t step = 0; step < count; ++step) {
    Stamp(block, step);
    expected.insert(expected.end(), block.begin(), block.end());
  }
  RequireContent(fd, expected);
}

Figures Appends(const std::string& folder, uint64_t block_bytes, uint64_t count) {
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL | O_APPEND);
  Words block = Numbered(block_bytes);
  Meter meter;
  meter.Repeat(count, [&](uint64_t step) { Append(file.get(), block, step); });
  const Figures figures = FinishWrites(file.get(), meter, count, count * block_bytes);
  RequireAppended(file.get(), block, count);
  return figures;
}

// The floor is a direct write over a block that exists, and a flush, on the drive under the place.
double FloorNs(uint64_t count) {
  const UniqueFd file = Open(KernelFolder() + "/floor", O_RDWR | O_CREAT | O_TRUNC | O_DIRECT);
  alignas(kPageBytes) static std::byte page[kPageBytes];
  const auto write_page = [&](uint64_t step) {
    Require(pwrite(file.get(), page, kPageBytes, step * kPageBytes) == kPageBytes, "pwrite failed");
  };
  for (uint64_t step = 0; step < count; ++step) write_page(step);
  Require(fsync(file.get()) == 0, "fsync failed");
  const Stopwatch watch;
  for (uint64_t step = 0; step < count; ++step) {
    write_page(step);
    Require(fdatasync(file.get()) == 0, "fdatasync failed");
  }
  return watch.ns_per(count);
}

Figures SyncedAppends(const std::string& folder) {
  constexpr uint64_t kCount = 1000;
  const UniqueFd file = Open(folder + "/file", O_RDWR | O_CREAT | O_EXCL | O_APPEND);
  Words block = Numbered(200);
  const double floor_ns = FloorNs(kCount / 2);
  Meter meter;
  meter.Repeat(kCount, [&](uint64_t step) {
    Append(file.get(), block, step);
    Require(fsync(file.get()) == 0, "fsync failed");
  });
  const Figure synced = meter.Per(kCount, kMicrosecondNs);
  RequireAppended(file.get(), block, kCount);
  return {synced, synced.cpu, synced.value * kMicrosecondNs * 2 / (floor_ns + FloorNs(kCount / 2))};
}

Figures RandomReads(const std::string& folder, uint64_t block_bytes, uint64_t count) {
  const UniqueFd file = MakeCachedFile(folder, Numbered(kFileBytes));
  Words block = Numbered(block_bytes);
  const uint32_t blocks = kFileBytes / block_bytes;

  Random random;
  Meter meter;
  meter.Repeat(count, [&](uint64_t /*step*/) {
    const uint64_t word = random.Below(blocks) * block.size();
    ReadAt(file.get(), block, word * kWordBytes);
    Require(block.front() == word && block.back() == word + block.size() - 1, "wrong data");
  });
  return {meter.Per(count)};
}

Case PerCall(const char* name, const std::string& title, double times_faster,
             decltype(RandomReads)* measure, uint64_t block_bytes, uint64_t count) {
  Case made{.name = name, .rows = {{title, "ns", TimesFaster(times_faster)}}};
  if (measure != RandomReads) made.rows.push_back({title + ", with the final fsync", "ns"});
  made.in_worker = [=](const std::string& folder) { return measure(folder, block_bytes, count); };
  return made;
}

}  // namespace

std::vector<Case> DataCases() {
  return {
      PerCall("write-64", "64 B random write", 12, RandomWrites, 64, 1'000'000),
      PerCall("append-64", "64 B append", 8, Appends, 64, kFileBytes / 64),
      PerCall("write-4k", "4 KiB random write", 2, RandomWrites, 4096, 200'000),
      PerCall("append-4k", "4 KiB append", 2, Appends, 4096, kFileBytes / 4096),
      PerCall("read-64", "64 B cached read", 3.5, RandomReads, 64, 300'000),
      PerCall("read-4k", "4 KiB cached read", 1.7, RandomReads, 4096, 200'000),
      {.name = "fsync",
       .rows = {{"200 B append + fsync", "us", TimesFaster(1)},
                {"processor time of that", "us", TimesAsMuch(2)},
                {"its time, over one direct write and flush", "x"}},
       .in_worker = SyncedAppends,
       .needs_drive = true},
  };
}

}  // namespace evfs::bench
