#include "bench/ycsb/floor.h"

#include <leveldb/env.h>

#include <cstring>

#include "bench/measure.h"

namespace evfs::bench {
namespace {

class CopyingFile final : public leveldb::RandomAccessFile {
 public:
  explicit CopyingFile(RandomAccessFile* mapped) : mapped_(mapped) {}

  leveldb::Status Read(uint64_t offset, size_t bytes, leveldb::Slice* data,
                       char* scratch) const override {
    leveldb::Status read = mapped_->Read(offset, bytes, data, scratch);
    *data = {static_cast<char*>(std::memmove(scratch, data->data(), data->size())), data->size()};
    return read;
  }

 private:
  std::unique_ptr<RandomAccessFile> mapped_;
};

class CopyingEnv final : public leveldb::EnvWrapper {
 public:
  CopyingEnv() : EnvWrapper(Default()) {}

  leveldb::Status NewRandomAccessFile(const std::string& path,
                                      leveldb::RandomAccessFile** file) override {
    leveldb::Status opened = target()->NewRandomAccessFile(path, file);
    if (opened.ok()) *file = new CopyingFile(*file);
    return opened;
  }
};

}  // namespace

double CopyingFloor(const std::string& folder, const Run& reads) {
  constexpr size_t kTurns = 31;
  const auto load = [&](const char* name, leveldb::Env* env) {
    auto store = test::OpenLevelDb({"leveldb", "", folder + name, /*testing=*/false, env});
    Perform(*store, {.workload = "load", .records = reads.records});
    store->Compact();
    return store;
  };
  CopyingEnv env;
  const auto copying = load("/copying", &env);
  const auto mapping = load("/mapping", nullptr);
  return RatioOf(
      kTurns, [&] { return Perform(*copying, reads); }, [&] { return Perform(*mapping, reads); });
}

}  // namespace evfs::bench
