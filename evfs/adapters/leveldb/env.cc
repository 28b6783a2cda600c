// The leveldb::Env. Threads and clocks are those of the default one.

#include <fcntl.h>
#include <sys/stat.h>

#include "evfs/adapters/leveldb/evfs_leveldb.h"
#include "evfs/adapters/leveldb/files.h"

namespace evfs::adapters::level {
namespace {

using std::string;

struct FileLock : leveldb::FileLock {
  DatabaseVolume::Lock held;
};

class Env final : public leveldb::EnvWrapper {
 public:
  explicit Env(std::shared_ptr<DatabaseVolume> volume)
      : EnvWrapper(Default()), volume_(std::move(volume)) {}

  Status NewSequentialFile(const string& path, leveldb::SequentialFile** result) override {
    return OpenAs<SequentialFile>(path, O_RDONLY, result);
  }
  Status NewRandomAccessFile(const string& path, leveldb::RandomAccessFile** result) override {
    return OpenWithSize<RandomAccessFile>(path, O_RDONLY, result);
  }
  Status NewWritableFile(const string& path, leveldb::WritableFile** result) override {
    return OpenWithSize<WritableFile>(path, O_WRONLY | O_CREAT | O_TRUNC, result);
  }
  Status NewAppendableFile(const string& path, leveldb::WritableFile** result) override {
    return OpenWithSize<WritableFile>(path, O_WRONLY | O_CREAT, result);
  }
  Status NewLogger(const string& path, leveldb::Logger** result) override {
    return OpenAs<Logger>(path, kInfoLogFlags, result);
  }

  bool FileExists(const string& path) override {
    struct stat about = {};
    const int result = volume_->Call(evfs_stat, path.c_str(), &about);
    // A wrong "no" would have LevelDB take its database for a new one. After "yes" it gets the
    // error.
    return result == 0 || result == -EIO;
  }
  Status GetChildren(const string& path, std::vector<string>* names) override {
    return Check(volume_->List(path, *names), path);
  }
  Status GetFileSize(const string& path, uint64_t* bytes) override {
    struct stat about = {};
    const int result = volume_->Call(evfs_stat, path.c_str(), &about);
    *bytes = about.st_size;
    return Check(result, path);
  }

  Status RemoveFile(const string& path) override {
    return Check(volume_->Call(evfs_unlink, path.c_str()), path);
  }
  Status CreateDir(const string& path) override {
    return Check(volume_->Call(evfs_mkdir, path.c_str(), 0755), path);
  }
  Status RemoveDir(const string& path) override {
    return Check(volume_->Call(evfs_rmdir, path.c_str()), path);
  }
  Status RenameFile(const string& from, const string& to) override {
    return Check(volume_->Call(evfs_rename, from.c_str(), to.c_str(), 0), from);
  }

  Status LockFile(const string& path, leveldb::FileLock** result) override {
    auto lock = std::make_unique<FileLock>();
    Status taken = Check(volume_->TakeLock(path, lock->held), "lock " + path);
    *result = taken.ok() ? lock.release() : nullptr;
    return taken;
  }
  Status UnlockFile(leveldb::FileLock* lock) override {
    delete lock;
    return Status::OK();
  }

  Status GetTestDirectory(string* path) override {
    *path = "/leveldbtest";
    const int result = volume_->Call(evfs_mkdir, path->c_str(), 0755);
    return Check(result == -EEXIST ? 0 : result, *path);
  }

 private:
  Status Check(int result, const string& what) {
    return result >= 0 ? Status::OK() : Failure(result, what, volume_->Explain(result));
  }

  Status Open(const string& path, int flags, OpenFile& file) {
    file.path = path;
    return Check(volume_->Open(path, flags, file.handle), path);
  }
  template <typename Kind, typename Base>
  Status OpenAs(const string& path, int flags, Base** result) {
    OpenFile file;
    Status opened = Open(path, flags, file);
    *result = opened.ok() ? new Kind(std::move(file)) : nullptr;
    return opened;
  }
  template <typename Kind, typename Base>
  Status OpenWithSize(const string& path, int flags, Base** result) {
    OpenFile file;
    struct stat about = {};
    Status opened = Open(path, flags, file);
    if (opened.ok()) opened = file.Check(evfs_fstat(file.handle.get(), &about));
    *result = opened.ok() ? new Kind(std::move(file), about.st_size) : nullptr;
    return opened;
  }

  const std::shared_ptr<DatabaseVolume> volume_;
};

}  // namespace
}  // namespace evfs::adapters::level

leveldb::Status evfs::NewLevelDbEnv(const std::string& device,
                                    std::unique_ptr<leveldb::Env>* result) {
  auto volume = adapters::DatabaseVolume::Attach(device);
  if (!volume.ok()) return leveldb::Status::IOError(volume.status().message());
  *result = std::make_unique<adapters::level::Env>(std::move(*volume));
  return leveldb::Status::OK();
}
