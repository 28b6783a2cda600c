#include <leveldb/db.h>

#include <stdexcept>

#include "evfs/adapters/leveldb/evfs_leveldb.h"
#include "tests/databases/store.h"

namespace evfs::test {
namespace {

void Check(const leveldb::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

std::string_view View(const leveldb::Slice& slice) { return {slice.data(), slice.size()}; }

class LevelDbStore final : public Store {
 public:
  explicit LevelDbStore(const StoreOptions& wanted) {
    leveldb::Options options;
    options.create_if_missing = true;
    if (wanted.testing) {
      options.write_buffer_size = 256 << 10;
      options.paranoid_checks = reading_.verify_checksums = true;
    }
    if (wanted.leveldb_env != nullptr) options.env = wanted.leveldb_env;
    if (!wanted.device.empty()) {
      Check(NewLevelDbEnv(wanted.device, &env_));
      options.env = env_.get();
    }
    leveldb::DB* opened = nullptr;
    Check(leveldb::DB::Open(options, wanted.folder, &opened));
    database_.reset(opened);
  }

  void Write(const std::string& key, const std::optional<std::string>& value, bool sync) override {
    leveldb::WriteOptions options;
    options.sync = sync;
    Check(value ? database_->Put(options, key, *value) : database_->Delete(options, key));
  }
  std::optional<std::string> Read(const std::string& key) override {
    std::string value;
    const leveldb::Status status = database_->Get(reading_, key, &value);
    if (status.IsNotFound()) return std::nullopt;
    Check(status);
    return value;
  }
  void Scan(const std::string& from, const Visitor& visit) override {
    const std::unique_ptr<leveldb::Iterator> at(database_->NewIterator(reading_));
    at->Seek(from);
    // After a table fails to be read, LevelDB goes on with the older values in the others.
    while (at->Valid() && at->status().ok() && visit(View(at->key()), View(at->value()))) {
      at->Next();
    }
    Check(at->status());
  }
  void Compact() override { database_->CompactRange(nullptr, nullptr); }

 private:
  leveldb::ReadOptions reading_;
  std::unique_ptr<leveldb::Env> env_;
  std::unique_ptr<leveldb::DB> database_;
};

}  // namespace

std::unique_ptr<Store> OpenLevelDb(const StoreOptions& options) {
  return std::make_unique<LevelDbStore>(options);
}

}  // namespace evfs::test
