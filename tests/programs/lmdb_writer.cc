// Makes numbered commits to an LMDB database, and prints the number of each.
//
//   lmdb_writer FOLDER RECORDS DONE LAST write|map
//
// First loads RECORDS records if there are none, and checks that the database is exactly what DONE
// commits, or one more, make of them. With "map", LMDB stores through its mapping.
#include <lmdb.h>

#include <cstring>
#include <vector>

#include "tests/programs/pattern.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr size_t kValueBytes = 900;
constexpr uint64_t kRecordsPerCommit = 8;
constexpr uint64_t kCountKey = UINT64_MAX;

void Call(int result, const char* what) {
  Require(result == 0, std::string(what) + ": " + mdb_strerror(result));
}

class Transaction {
 public:
  Transaction(MDB_env* database, unsigned flags) {
    Call(mdb_txn_begin(database, nullptr, flags, &transaction_), "begin");
    Call(mdb_dbi_open(transaction_, nullptr, MDB_INTEGERKEY, &table_), "open of the table");
  }

  // Empty if there is none.
  std::string Get(uint64_t number) const {
    MDB_val key{sizeof(number), &number};
    MDB_val value{};
    const int result = mdb_get(transaction_, table_, &key, &value);
    if (result == MDB_NOTFOUND) return "";
    Call(result, "get");
    return {static_cast<char*>(value.mv_data), value.mv_size};
  }
  void Put(uint64_t number, std::string text) const {
    MDB_val key{sizeof(number), &number};
    MDB_val value{text.size(), text.data()};
    Call(mdb_put(transaction_, table_, &key, &value, 0), "put");
  }
  void Commit() const { Call(mdb_txn_commit(transaction_), "commit"); }

 private:
  MDB_txn* transaction_ = nullptr;
  MDB_dbi table_ = 0;
};

std::string Value(uint64_t record, uint64_t commit) {
  return Pattern(commit, record * kValueBytes, kValueBytes);
}
uint64_t Changed(uint64_t commit, uint64_t index, uint64_t records) {
  return (commit * kRecordsPerCommit + index) * 7919 % records;
}

void Load(MDB_env* database, uint64_t records) {
  for (uint64_t record = 0; record < records;) {
    const Transaction batch(database, 0);
    for (const uint64_t end = std::min(record + 1000, records); record < end; ++record) {
      batch.Put(record, Value(record, 0));
    }
    if (record == records) batch.Put(kCountKey, "0");
    batch.Commit();
  }
}

// Gives how many commits there have been.
uint64_t Check(MDB_env* database, uint64_t records, uint64_t done) {
  const Transaction reading(database, MDB_RDONLY);
  const std::string counted = reading.Get(kCountKey);
  if (counted.empty() && done == 0) {
    reading.Commit();
    Load(database, records);
    return 0;
  }
  const uint64_t count = std::stoull(counted);
  Require(count == done || count == done + 1, "it has " + counted + " commits");
  std::vector<uint64_t> latest(records);
  for (uint64_t commit = 1; commit <= count; ++commit) {
    for (uint64_t index = 0; index < kRecordsPerCommit; ++index) {
      latest[Changed(commit, index, records)] = commit;
    }
  }
  for (uint64_t record = 0; record < records; ++record) {
    Require(reading.Get(record) == Value(record, latest[record]),
            "record " + std::to_string(record));
  }
  reading.Commit();
  return count;
}

void Run(const char* folder, uint64_t records, uint64_t done, uint64_t last, bool stores) {
  MDB_env* database = nullptr;
  Call(mdb_env_create(&database), "create");
  Call(mdb_env_set_mapsize(database, stores ? records * kValueBytes * 4 : size_t{1} << 40), "size");
  Call(mdb_env_open(database, folder, stores ? MDB_WRITEMAP : 0, 0644), "open");
  Call(mdb_reader_check(database, nullptr), "check of the readers");
  for (uint64_t commit = Check(database, records, done) + 1; commit <= last; ++commit) {
    const Transaction writing(database, 0);
    for (uint64_t index = 0; index < kRecordsPerCommit; ++index) {
      const uint64_t record = Changed(commit, index, records);
      writing.Put(record, Value(record, commit));
    }
    writing.Put(kCountKey, std::to_string(commit));
    writing.Commit();
    dprintf(1, "%lu\n", commit);
  }
  mdb_env_close(database);
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 6, "usage: lmdb_writer FOLDER RECORDS DONE LAST write|map");
  evfs::test::Run(argv[1], std::stoull(argv[2]), std::stoull(argv[3]), std::stoull(argv[4]),
                  std::strcmp(argv[5], "map") == 0);
}
