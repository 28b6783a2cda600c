// Random operations on a database, checked against a model that outlives the process.
//
//   database_model rocksdb|leveldb DEVICE FOLDER LEDGER synced|returned SEED STEPS
//
// An empty DEVICE means ordinary system calls. LEDGER is a kernel file that holds the model. It
// first checks that the database has kept each write of earlier runs that was synced, or each that
// returned, and prints "running". It exits with 1 for a wrong answer, and 3 for an error from the
// database.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <random>

#include "tests/databases/store.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr uint32_t kKeys = 5000;

// Each write to a key has the next version. Version 0, and every fifth, deletes it.
struct History {
  std::atomic<uint32_t> begun;
  std::atomic<uint32_t> returned;
  std::atomic<uint32_t> synced;
};

std::string Key(uint32_t index) { return fmt::format("{:08}", index); }

std::optional<std::string> Value(uint32_t index, uint32_t version) {
  if (version % 5 == 0) return std::nullopt;
  std::minstd_rand random(index * 7919 + version);
  random.discard(2);
  const size_t bytes = random() % 200 == 0 ? 70'000 : random() % 600;
  std::string value = fmt::format("{} ", version);
  while (value.size() < bytes) value += std::to_string(random());
  return value;
}

History* MapLedger(const char* path) {
  constexpr size_t kBytes = kKeys * sizeof(History);
  const int fd = open(path, O_RDWR | O_CREAT, 0600);
  Require(fd >= 0 && ftruncate(fd, kBytes) == 0, "open the ledger");
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  Require(memory != MAP_FAILED, "map the ledger");
  return static_cast<History*>(memory);
}

void CheckRecovery(Store& store, History* ledger, bool only_synced) {
  for (uint32_t index = 0; index < kKeys; ++index) {
    History& history = ledger[index];
    const uint32_t oldest = only_synced ? history.synced : history.returned;
    const std::optional<std::string> found = store.Read(Key(index));
    const uint32_t version = found ? std::stoul(*found) : (oldest + 4) / 5 * 5;
    Require(oldest <= version && version <= history.begun && found == Value(index, version),
            fmt::format("key {} has {}, not a version from {} to {}", index,
                        found.value_or("nothing").substr(0, 20), oldest, history.begun.load()));
    history.returned = version;
  }
}

void CheckScan(Store& store, const History* ledger, uint32_t index, uint32_t end) {
  const auto skip_deleted = [&] {
    while (index < kKeys && ledger[index].returned % 5 == 0) ++index;
  };
  store.Scan(Key(index), [&](std::string_view key, std::string_view value) {
    skip_deleted();
    Require(index < kKeys && key == Key(index) && value == Value(index, ledger[index].returned),
            fmt::format("a scan gave {} in place of key {}", key, index));
    return ++index < end;
  });
  skip_deleted();
  Require(index >= std::min(end, kKeys), fmt::format("a scan ended before key {}", index));
}

void Step(Store& store, History* ledger, std::mt19937_64& random) {
  const uint32_t index = random() % kKeys;
  History& history = ledger[index];
  const uint64_t choice = random() % 100;
  if (choice < 70) {
    const bool sync = choice < 2;
    const uint32_t version = ++history.begun;
    store.Write(Key(index), Value(index, version), sync);
    history.returned = version;
    if (sync) history.synced = version;
  } else if (choice < 98) {
    Require(store.Read(Key(index)) == Value(index, history.returned), "read key " + Key(index));
  } else {
    CheckScan(store, ledger, index, index + 20);
  }
}

void Run(char** words) {
  History* ledger = MapLedger(words[3]);
  const auto store = OpenStore({.kind = words[0], .device = words[1], .folder = words[2]});
  CheckRecovery(*store, ledger, words[4] == std::string("synced"));
  CheckScan(*store, ledger, 0, kKeys + 1);
  fmt::print(stderr, "running\n");
  std::mt19937_64 random(std::stoull(words[5]));
  for (uint64_t steps = std::stoull(words[6]); steps != 0; --steps) Step(*store, ledger, random);
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 8, "usage: see tests/programs/database_model.cc");
  try {
    evfs::test::Run(argv + 1);
  } catch (const std::runtime_error& failure) {
    fmt::print(stderr, "{}\n", failure.what());
    return 3;
  }
}
