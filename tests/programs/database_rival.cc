// One of two programs that each believe that a database is theirs.
//
//   database_rival rocksdb|leveldb DEVICE FOLDER first|second|check
//
// An empty DEVICE means ordinary system calls. The first writes, prints "open" and waits for
// SIGUSR1, during which its engine is to end and the second is to run. It then goes on as if it
// still had the lock, closes the database, opens it again, and checks what both have written.
#include <fmt/core.h>

#include <csignal>

#include "tests/databases/store.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr int kKeys = 2000;

std::string Value(const std::string& key) { return key + std::string(200, '.'); }

void Fill(Store& store, const std::string& writer) {
  for (int index = 0; index < kKeys; ++index) {
    const std::string key = writer + std::to_string(index);
    store.Write(key, Value(key), index == kKeys - 1);
  }
  store.Compact();
}

void Check(Store& store) {
  for (int index = 0; index < kKeys; ++index) {
    for (const char* writer : {"first", "second"}) {
      const std::string key = writer + std::to_string(index);
      Require(store.Read(key) == Value(key), "read " + key);
    }
  }
}

void RunFirst(const StoreOptions& options) {
  sigset_t go;
  sigemptyset(&go);
  sigaddset(&go, SIGUSR1);
  sigprocmask(SIG_BLOCK, &go, nullptr);
  auto store = OpenStore(options);
  Fill(*store, "first");
  fmt::print(stderr, "open\n");
  sigwaitinfo(&go, nullptr);

  // RocksDB deletes the files that it takes for obsolete as it closes, and LevelDB as it compacts.
  try {
    if (options.kind == "leveldb") store->Compact();
  } catch (const std::runtime_error& failure) {
    fmt::print(stderr, "{}\n", failure.what());
  }
  store.reset();
  Check(*OpenStore(options));
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  namespace test = evfs::test;
  test::Require(argc == 5, "usage: see tests/programs/database_rival.cc");
  const test::StoreOptions options = {.kind = argv[1], .device = argv[2], .folder = argv[3]};
  try {
    if (argv[4] == std::string("first")) {
      test::RunFirst(options);
    } else if (argv[4] == std::string("second")) {
      test::Fill(*test::OpenStore(options), "second");
    } else {
      test::Check(*test::OpenStore(options));
    }
  } catch (const std::runtime_error& failure) {
    fmt::print(stderr, "{}\n", failure.what());
    return 3;
  }
}
