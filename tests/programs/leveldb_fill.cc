// leveldb_fill FOLDER: puts 1,000,000 records of 16 + 100 bytes in key order, as fillseq in
// LevelDB's own benchmark does, checks some, and prints the microseconds that each took.
#include <fmt/core.h>
#include <leveldb/db.h>

#include <memory>

#include "evfs/base/clock.h"
#include "tests/programs/require.h"

int main(int argc, char** argv) {
  using evfs::test::Require;
  constexpr int kRecords = 1'000'000;
  Require(argc == 2, "usage: leveldb_fill FOLDER");
  leveldb::Options options;
  options.create_if_missing = true;
  leveldb::DB* opened = nullptr;
  Require(leveldb::DB::Open(options, argv[1], &opened).ok(), "cannot open the database");
  const std::unique_ptr<leveldb::DB> db(opened);

  std::string key(16, '0');
  std::string value(100, 'v');
  const auto choose = [&](int record) {
    for (char* digit = &key.back(); digit != key.data(); record /= 10) *digit-- = '0' + record % 10;
    key.copy(value.data(), key.size());
  };
  const int64_t start_ns = evfs::MonotonicNs();
  for (int record = 0; record < kRecords; ++record) {
    choose(record);
    if (!db->Put({}, key, value).ok()) Require(false, "Put failed");
  }
  fmt::print("{}\n", static_cast<double>(evfs::MonotonicNs() - start_ns) / 1000 / kRecords);
  for (int record = 0; record < kRecords; record += 997) {
    choose(record);
    std::string found;
    Require(db->Get({}, key, &found).ok() && found == value, "a record is wrong");
  }
}
