// Mapped files, and LMDB, which lives in one.
#include <lmdb.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <memory>

#include "bench/case.h"
#include "evfs/base/clock.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

// Each page starts with its number.
UniqueFd MakeFile(const std::string& path, uint64_t bytes) {
  UniqueFd file = Open(path, O_RDWR | O_CREAT | O_EXCL);
  std::array<uint32_t, kPageBytes / sizeof(uint32_t)> page{};
  for (; page[0] < bytes / kPageBytes; ++page[0]) {
    Require(write(file.get(), page.data(), kPageBytes) == kPageBytes, "write failed");
  }
  Require(fsync(file.get()) == 0, "fsync failed");
  return file;
}

class Mapped {
 public:
  Mapped(const UniqueFd& file, size_t bytes, int protection = PROT_READ)
      : start_(static_cast<char*>(mmap(nullptr, bytes, protection, MAP_SHARED, file.get(), 0))),
        bytes_(bytes) {
    Require(start_ != MAP_FAILED, "mmap failed");
  }
  Mapped(const Mapped&) = delete;
  ~Mapped() { munmap(start_, bytes_); }

  volatile uint32_t* page(uint32_t number) const {
    return reinterpret_cast<uint32_t*>(start_ + number * kPageBytes);
  }
  void Check(uint32_t number) const { Require(*page(number) == number, "wrong data"); }
  void CheckAll() const {
    for (uint32_t number = 0; number < bytes_ / kPageBytes; ++number) Check(number);
  }
  void Sync() const { Require(msync(start_, bytes_, MS_SYNC) == 0, "msync failed"); }

 private:
  char* start_;
  size_t bytes_;
};

Figures Maps(const std::string& folder) {
  constexpr uint64_t kSmallBytes = 64 * kKiB;
  constexpr uint64_t kLargeBytes = 512 * kMiB;
  std::vector<UniqueFd> small(200);
  for (size_t index = 0; index < small.size(); ++index) {
    small[index] = MakeFile(folder + "/" + std::to_string(index), kSmallBytes);
  }
  const UniqueFd large = MakeFile(folder + "/large", kLargeBytes);
  return {
      Microseconds(10'000, [&](uint64_t step) { Mapped(small[0], kSmallBytes).Check(step % 16); }),
      Microseconds(small.size(), [&](uint64_t step) { Mapped(small[step], kSmallBytes).Check(3); }),
      Microseconds(1, [&](uint64_t /*step*/) { Mapped(large, kLargeBytes).Check(70'000); }),
      Figure(
          Microseconds(1, [&](uint64_t /*step*/) { Mapped(large, kLargeBytes).CheckAll(); }).value /
          1000)};
}

Figures Stores(const std::string& folder) {
  constexpr uint32_t kPages = 256 * kMiB / kPageBytes;
  const UniqueFd file = MakeFile(folder + "/file", kPages * kPageBytes);
  const Mapped mapped(file, kPages * kPageBytes, PROT_READ | PROT_WRITE);
  uint32_t next = 0;
  const auto store = [&](uint64_t step) {
    mapped.page(next++)[1] = step + 1;
    mapped.Sync();
  };
  const Figure few_present = Microseconds(1000, store);
  mapped.CheckAll();
  mapped.Sync();
  return {few_present, Microseconds(1000, store)};
}

Figures Writes(const std::string& folder) {
  constexpr uint32_t kPages = 64 * kMiB / kPageBytes;
  constexpr uint64_t kCount = 200'000;
  const UniqueFd file = MakeFile(folder + "/file", kPages * kPageBytes);
  const Mapped mapped(file, kPages * kPageBytes);
  mapped.CheckAll();
  Figures figures;
  for (const size_t bytes : {size_t{64}, kPageBytes}) {
    std::array<uint32_t, kPageBytes / sizeof(uint32_t)> page{};
    Random random;
    Meter meter;
    meter.Repeat(kCount, [&](uint64_t step) {
      page = {random.Below(kPages), static_cast<uint32_t>(step)};
      Require(pwrite(file.get(), page.data(), bytes, page[0] * kPageBytes) ==
                      static_cast<ssize_t>(bytes) &&
                  mapped.page(page[0])[1] == step,
              "the mapping lacks a write");
    });
    figures.push_back(meter.Per(kCount));
  }
  return figures;
}

// The engine's memfds: its cache, names and inodes, and the mapped pages.
Figures Memory(const std::string& folder) {
  const UniqueFd file = MakeFile(folder + "/file", kGiB);
  const Mapped mapped(file, kGiB);
  mapped.CheckAll();
  uint64_t bytes = 0;
  const std::string descriptors = std::string("/proc/") + getenv(kEngineVariable) + "/fd";
  for (const auto& entry : std::filesystem::directory_iterator(descriptors)) {
    std::error_code gone;
    struct stat about = {};
    if (read_symlink(entry, gone).string().starts_with("/memfd:evfs-") &&
        stat(entry.path().c_str(), &about) == 0) {
      bytes += about.st_blocks * 512;
    }
  }
  return {static_cast<double>(bytes) / kMiB};
}

Figures Lmdb(const std::string& folder) {
  constexpr uint32_t kRecords = 500'000;
  MDB_env* database = nullptr;
  Require(mdb_env_create(&database) == 0, "LMDB cannot start");
  const std::unique_ptr<MDB_env, decltype(&mdb_env_close)> closing(database, mdb_env_close);
  Require(mdb_env_set_mapsize(database, 64 * kGiB) == 0 &&
              mdb_env_open(database, folder.c_str(), 0, 0644) == 0,
          "LMDB cannot open");
  // Each value starts with its key.
  const auto transact = [&](unsigned flags, uint32_t count, const auto& next_key) {
    MDB_txn* transaction = nullptr;
    MDB_dbi table = 0;
    Require(mdb_txn_begin(database, nullptr, flags, &transaction) == 0 &&
                mdb_dbi_open(transaction, nullptr, MDB_INTEGERKEY, &table) == 0,
            "LMDB cannot begin");
    for (std::array<uint32_t, 25> record{}; count != 0; --count) {
      record[0] = next_key();
      MDB_val key{sizeof(uint32_t), record.data()};
      MDB_val value{sizeof(record), record.data()};
      Require(flags == MDB_RDONLY
                  ? mdb_get(transaction, table, &key, &value) == 0 &&
                        std::memcmp(value.mv_data, record.data(), sizeof(record)) == 0
                  : mdb_put(transaction, table, &key, &value, 0) == 0,
              "LMDB gave a wrong answer");
    }
    Require(mdb_txn_commit(transaction) == 0, "LMDB cannot commit");
  };
  uint32_t in_order = 0;
  const auto next = [&] { return in_order++ % kRecords; };
  Random random;
  const auto any = [&] { return random.Below(kRecords); };
  while (in_order < kRecords) transact(0, 10'000, next);
  transact(MDB_RDONLY, kRecords, next);
  return {Microseconds(1'000'000, [&](uint64_t /*step*/) { transact(MDB_RDONLY, 1, any); }),
          Microseconds(1000, [&](uint64_t /*step*/) { transact(0, 1, any); })};
}

}  // namespace

std::vector<Case> MappingCases() {
  return {{.name = "map",
           .rows = {{"map 64 KiB, touch and unmap", "us", TimesFaster(0.5)},
                    {"the same, for the file's first time", "us"},
                    {"map 512 MiB and read one byte", "us", TimesAsMuch(20)},
                    {"touch all its pages for the first time", "ms"}},
           .in_worker = Maps},
          {.name = "msync",
           .rows = {{"store to a page of a 256 MiB mapping + msync", "us", TimesFaster(0.8)},
                    {"the same, with all its pages present", "us"}},
           .in_worker = Stores,
           .needs_drive = true},
          {.name = "write-mapped",
           .rows = {{"64 B random write to a mapped file", "ns", TimesFaster(1)},
                    {"4 KiB random write to a mapped file", "ns", TimesFaster(1)}},
           .in_worker = Writes},
          {.name = "map-memory",
           .rows = {{"memory for a 1 GiB mapping, with a 64 MiB cache", "MiB", AtMost(72)}},
           .in_worker = Memory,
           .cache = "64M",
           .evfs_only = true,
           .slow = true},
          {.name = "lmdb",
           .rows = {{"LMDB cached random read", "us", TimesFaster(0.95)},
                    {"LMDB synced commit", "us", TimesFaster(1)}},
           .in_worker = Lmdb}};
}

}  // namespace evfs::bench
