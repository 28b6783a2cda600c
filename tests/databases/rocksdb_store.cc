#include <rocksdb/db.h>

#include <stdexcept>

#include "evfs/adapters/rocksdb/evfs_rocksdb.h"
#include "tests/databases/open_rocksdb.h"
#include "tests/databases/store.h"

namespace evfs::test {
namespace {

void Check(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

class RocksDbStore final : public Store {
 public:
  explicit RocksDbStore(const StoreOptions& wanted) {
    rocksdb::Options options;
    options.create_if_missing = true;
    if (wanted.testing) {
      options.write_buffer_size = options.target_file_size_base = 256 << 10;
      options.max_bytes_for_level_base = 1 << 20;
    }
    if (!wanted.device.empty()) {
      std::shared_ptr<rocksdb::FileSystem> files;
      Check(NewRocksDbFileSystem(wanted.device, &files));
      env_ = rocksdb::NewCompositeEnv(files);
      options.env = env_.get();
    }
    Check(OpenInto(options, wanted.folder, database_));
  }

  void Write(const std::string& key, const std::optional<std::string>& value, bool sync) override {
    rocksdb::WriteOptions options;
    options.sync = sync;
    Check(value ? database_->Put(options, key, *value) : database_->Delete(options, key));
  }
  std::optional<std::string> Read(const std::string& key) override {
    std::string value;
    const rocksdb::Status status = database_->Get({}, key, &value);
    if (status.IsNotFound()) return std::nullopt;
    Check(status);
    return value;
  }
  void Scan(const std::string& from, const Visitor& visit) override {
    const std::unique_ptr<rocksdb::Iterator> at(database_->NewIterator({}));
    at->Seek(from);
    while (at->Valid() && visit(at->key().ToStringView(), at->value().ToStringView())) at->Next();
    Check(at->status());
  }
  void Compact() override { Check(database_->CompactRange({}, nullptr, nullptr)); }

 private:
  std::unique_ptr<rocksdb::Env> env_;
  std::unique_ptr<rocksdb::DB> database_;
};

}  // namespace

std::unique_ptr<Store> OpenRocksDb(const StoreOptions& options) {
  return std::make_unique<RocksDbStore>(options);
}

}  // namespace evfs::test
