// An ordinary LevelDB program, which knows what each key must hold.
//
//   leveldb_check fill FOLDER KEYS    fills in order, at random and with sync; reads; compacts
//   leveldb_check scan FOLDER KEYS    checks every key that `fill` left
#include <fmt/core.h>
#include <leveldb/db.h>

#include <memory>
#include <string>

#include "tests/programs/require.h"

namespace {

using evfs::test::Require;

void Require(const leveldb::Status& status) { Require(status.ok(), status.ToString()); }

std::string Key(uint64_t index) { return fmt::format("{:016}", index); }

// Does not compress, so that the tables are as large as the data.
std::string Value(uint64_t index, int version) {
  std::string value(50 + index % 150, '\0');
  uint64_t state = index * 3 + version;
  for (char& byte : value) {
    state = state * 6364136223846793005 + 1442695040888963407;
    byte = static_cast<char>(state >> 56);
  }
  return value;
}

constexpr uint64_t kSyncedEvery = 250;
int FinalVersion(uint64_t index) { return index % kSyncedEvery == 0 ? 2 : 1; }

// Visits each index below `keys` once, since the factor is a larger prime.
uint64_t Shuffled(uint64_t step, uint64_t keys) { return step * 2147483647 % keys; }

leveldb::ReadOptions Checked() {
  leveldb::ReadOptions options;
  options.verify_checksums = true;
  return options;
}

void Fill(leveldb::DB& database, uint64_t keys) {
  leveldb::WriteOptions options;
  for (uint64_t i = 0; i < keys; ++i) Require(database.Put(options, Key(i), Value(i, 0)));
  for (uint64_t step = 0; step < keys; ++step) {
    const uint64_t i = Shuffled(step, keys);
    Require(database.Put(options, Key(i), Value(i, 1)));
  }
  options.sync = true;
  for (uint64_t i = 0; i < keys; i += kSyncedEvery) {
    Require(database.Put(options, Key(i), Value(i, 2)));
  }
  for (uint64_t step = 0; step < keys; ++step) {
    const uint64_t i = Shuffled(step, keys);
    std::string value;
    Require(database.Get(Checked(), Key(i), &value));
    Require(value == Value(i, FinalVersion(i)), "wrong value for key " + Key(i));
  }
  database.CompactRange(nullptr, nullptr);
}

void Scan(leveldb::DB& database, uint64_t keys) {
  const std::unique_ptr<leveldb::Iterator> entry(database.NewIterator(Checked()));
  uint64_t i = 0;
  for (entry->SeekToFirst(); entry->Valid(); entry->Next(), ++i) {
    Require(entry->key() == Key(i), "missing key " + Key(i));
    Require(entry->value() == Value(i, FinalVersion(i)), "wrong value for key " + Key(i));
  }
  Require(entry->status());
  Require(i == keys, fmt::format("found {} keys of {}", i, keys));
  fmt::print("{} keys\n", i);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string action = argc == 4 ? argv[1] : "";
  Require(action == "fill" || action == "scan", "usage: leveldb_check fill|scan FOLDER KEYS");
  leveldb::Options options;
  options.create_if_missing = action == "fill";
  options.paranoid_checks = true;
  options.write_buffer_size = 256 << 10;
  leveldb::DB* opened = nullptr;
  Require(leveldb::DB::Open(options, argv[2], &opened));
  const std::unique_ptr<leveldb::DB> database(opened);
  const uint64_t keys = std::stoull(argv[3]);
  if (action == "fill") Fill(*database, keys);
  Scan(*database, keys);
}
