// The rocksdb::FileSystem, and its URI.

#include <rocksdb/utilities/object_registry.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "evfs/adapters/rocksdb/evfs_rocksdb.h"
#include "evfs/adapters/rocksdb/files.h"
#include "evfs/adapters/rocksdb/random_reads.h"

namespace evfs::adapters {
namespace {

using rocksdb::FileOptions;
using std::string;
using std::unique_ptr;

constexpr unsigned kFolderMode = 0755;

struct FileLock : rocksdb::FileLock {
  DatabaseVolume::Lock held;
};

class FileSystem final : public rocksdb::FileSystem {
 public:
  explicit FileSystem(std::shared_ptr<DatabaseVolume> volume) : volume_(std::move(volume)) {}

  const char* Name() const override { return "EvFS"; }

  IOStatus NewSequentialFile(const string& path, const FileOptions& options,
                             unique_ptr<rocksdb::FSSequentialFile>* result,
                             IODebugContext*) override {
    return OpenAs<SequentialFile>(path, options.use_direct_reads ? O_DIRECT : O_RDONLY, result);
  }
  IOStatus NewRandomAccessFile(const string& path, const FileOptions& options,
                               unique_ptr<rocksdb::FSRandomAccessFile>* result,
                               IODebugContext*) override {
    result->reset();
    OpenFile file;
    IOStatus opened = Open(path, options.use_direct_reads ? O_DIRECT : O_RDONLY, file);
    if (opened.ok()) *result = NewRandomReader(std::move(file));
    return opened;
  }
  IOStatus NewWritableFile(const string& path, const FileOptions& options,
                           unique_ptr<rocksdb::FSWritableFile>* result, IODebugContext*) override {
    return OpenWritable(path, O_TRUNC, options, result);
  }
  IOStatus ReopenWritableFile(const string& path, const FileOptions& options,
                              unique_ptr<rocksdb::FSWritableFile>* result,
                              IODebugContext*) override {
    return OpenWritable(path, 0, options, result);
  }
  IOStatus NewRandomRWFile(const string& path, const FileOptions&,
                           unique_ptr<rocksdb::FSRandomRWFile>* result, IODebugContext*) override {
    return OpenAs<RandomRwFile>(path, O_RDWR, result);
  }
  IOStatus NewDirectory(const string& path, const IOOptions&,
                        unique_ptr<rocksdb::FSDirectory>* result, IODebugContext*) override {
    return OpenAs<Directory>(path, O_DIRECTORY, result);
  }
  IOStatus NewLogger(const string& path, const IOOptions&, std::shared_ptr<rocksdb::Logger>* result,
                     IODebugContext*) override {
    return OpenAs<Logger>(path, kInfoLogFlags | O_TRUNC, result);
  }

  IOStatus FileExists(const string& path, const IOOptions&, IODebugContext*) override {
    struct stat about = {};
    return CheckFound(volume_->Call(evfs_stat, path.c_str(), &about), "looking for", path);
  }
  IOStatus GetChildren(const string& path, const IOOptions&, std::vector<string>* names,
                       IODebugContext*) override {
    return CheckFound(volume_->List(path, *names), "listing", path);
  }
  IOStatus GetFileSize(const string& path, const IOOptions&, uint64_t* bytes,
                       IODebugContext*) override {
    return Measure(path, bytes, [](const struct stat& about) { return about.st_size; });
  }
  IOStatus GetFileModificationTime(const string& path, const IOOptions&, uint64_t* seconds,
                                   IODebugContext*) override {
    return Measure(path, seconds, [](const struct stat& about) { return about.st_mtime; });
  }
  IOStatus NumFileLinks(const string& path, const IOOptions&, uint64_t* count,
                        IODebugContext*) override {
    return Measure(path, count, [](const struct stat& about) { return about.st_nlink; });
  }
  IOStatus IsDirectory(const string& path, const IOOptions&, bool* is, IODebugContext*) override {
    return Measure(path, is, [](const struct stat& about) { return S_ISDIR(about.st_mode); });
  }
  IOStatus AreFilesSame(const string& first, const string& second, const IOOptions&, bool* same,
                        IODebugContext*) override {
    ino_t inode = 0;
    IOStatus found = Measure(first, &inode, [](const struct stat& about) { return about.st_ino; });
    if (!found.ok()) return found;
    return Measure(second, same, [&](const struct stat& about) { return about.st_ino == inode; });
  }
  IOStatus GetFreeSpace(const string& path, const IOOptions&, uint64_t* bytes,
                        IODebugContext*) override {
    struct statvfs about = {};
    const int result = volume_->Call(evfs_statvfs, &about);
    *bytes = about.f_bavail * about.f_frsize;
    return Check(result, "measuring the space for", path);
  }

  IOStatus DeleteFile(const string& path, const IOOptions&, IODebugContext*) override {
    return Check(volume_->Call(evfs_unlink, path.c_str()), "removing", path);
  }
  IOStatus Truncate(const string& path, size_t bytes, const IOOptions&, IODebugContext*) override {
    OpenFile file;
    IOStatus opened = Open(path, O_WRONLY, file);
    return opened.ok() ? file.Call("truncating", evfs_ftruncate, bytes) : opened;
  }
  IOStatus CreateDir(const string& path, const IOOptions&, IODebugContext*) override {
    return Check(volume_->Call(evfs_mkdir, path.c_str(), kFolderMode), "making", path);
  }
  IOStatus CreateDirIfMissing(const string& path, const IOOptions& options,
                              IODebugContext* debug) override {
    IOStatus made = CreateDir(path, options, debug);
    bool is = false;
    return made.ok() || (IsDirectory(path, options, &is, debug).ok() && is) ? IOStatus::OK() : made;
  }
  IOStatus DeleteDir(const string& path, const IOOptions&, IODebugContext*) override {
    return Check(volume_->Call(evfs_rmdir, path.c_str()), "removing", path);
  }
  IOStatus RenameFile(const string& from, const string& to, const IOOptions&,
                      IODebugContext*) override {
    return Check(volume_->Call(evfs_rename, from.c_str(), to.c_str(), 0), "renaming",
                 from + " to " + to);
  }
  IOStatus LinkFile(const string& from, const string& to, const IOOptions&,
                    IODebugContext*) override {
    return Check(volume_->Call(evfs_link, from.c_str(), to.c_str()), "linking", from + " to " + to);
  }

  IOStatus LockFile(const string& path, const IOOptions&, rocksdb::FileLock** result,
                    IODebugContext*) override {
    auto lock = std::make_unique<FileLock>();
    // The words of RocksDB's own file system, which programs look for.
    IOStatus taken = Check(volume_->TakeLock(path, lock->held), "lock file:", path);
    *result = taken.ok() ? lock.release() : nullptr;
    return taken;
  }
  IOStatus UnlockFile(rocksdb::FileLock* lock, const IOOptions&, IODebugContext*) override {
    delete lock;
    return IOStatus::OK();
  }

  IOStatus GetTestDirectory(const IOOptions& options, string* path,
                            IODebugContext* debug) override {
    *path = "/rocksdbtest";
    return CreateDirIfMissing(*path, options, debug);
  }
  IOStatus GetAbsolutePath(const string& path, const IOOptions&, string* absolute,
                           IODebugContext*) override {
    *absolute = path.starts_with('/') ? path : "/" + path;
    return IOStatus::OK();
  }
  FileOptions OptimizeForLogWrite(const FileOptions& options,
                                  const rocksdb::DBOptions& database) const override {
    return OptimizeForManifestWrite(rocksdb::FileSystem::OptimizeForLogWrite(options, database));
  }
  FileOptions OptimizeForManifestWrite(const FileOptions& options) const override {
    FileOptions buffered = options;
    buffered.use_direct_writes = false;
    return buffered;
  }

  IOStatus Poll(std::vector<void*>& handles, size_t) override {
    FinishReads(handles, /*abort=*/false);
    return IOStatus::OK();
  }
  IOStatus AbortIO(std::vector<void*>& handles) override {
    FinishReads(handles, /*abort=*/true);
    return IOStatus::OK();
  }

 private:
  IOStatus Check(int result, const char* doing, const string& path) {
    if (result >= 0) return IOStatus::OK();
    return Failure(result, string("While ") + doing + " " + path, volume_->Explain(result));
  }
  IOStatus CheckFound(int result, const char* doing, const string& path) {
    if (result == -ENOENT || result == -ENOTDIR) return IOStatus::NotFound(path);
    return Check(result, doing, path);
  }

  template <typename Value, typename Pick>
  IOStatus Measure(const string& path, Value* value, Pick pick) {
    struct stat about = {};
    const int result = volume_->Call(evfs_stat, path.c_str(), &about);
    if (value != nullptr) *value = pick(about);
    return Check(result, "examining", path);
  }

  IOStatus Open(const string& path, int flags, OpenFile& file) {
    file.path = path;
    file.direct = (flags & O_DIRECT) != 0;
    return Check(volume_->Open(path, flags, file.handle), "opening", path);
  }
  template <typename Kind, typename Pointer>
  IOStatus OpenAs(const string& path, int flags, Pointer* result) {
    OpenFile file;
    IOStatus opened = Open(path, flags, file);
    *result = opened.ok() ? std::make_unique<Kind>(std::move(file)) : nullptr;
    return opened;
  }
  IOStatus OpenWritable(const string& path, int flags, const FileOptions& options,
                        unique_ptr<rocksdb::FSWritableFile>* result) {
    result->reset();
    OpenFile file;
    struct stat about = {};
    IOStatus opened =
        Open(path, flags | O_WRONLY | O_CREAT | (options.use_direct_writes ? O_DIRECT : 0), file);
    if (opened.ok()) opened = file.Call("examining", evfs_fstat, &about);
    if (opened.ok()) {
      *result = std::make_unique<WritableFile>(std::move(file), about.st_size, options);
    }
    return opened;
  }

  const std::shared_ptr<DatabaseVolume> volume_;
};

rocksdb::FileSystem* FromUri(const string& uri, unique_ptr<rocksdb::FileSystem>* made,
                             string* message) {
  constexpr std::string_view kScheme = "evfs://";
  if (!uri.starts_with(kScheme)) {
    *message = "EvFS's URI is evfs://DEVICE, such as evfs:///data/vol.img";
    return nullptr;
  }
  auto volume = DatabaseVolume::Attach(uri.substr(kScheme.size()));
  if (!volume.ok()) {
    *message = volume.status().message();
    return nullptr;
  }
  *made = std::make_unique<FileSystem>(std::move(*volume));
  return made->get();
}

// It claims all that starts with "evfs:", so as to explain what is misspelt.
[[gnu::constructor]] void RegisterUri() {
  using rocksdb::ObjectLibrary;
  ObjectLibrary::Default()->AddFactory<rocksdb::FileSystem>(
      ObjectLibrary::PatternEntry("evfs").AddSeparator(":", /*at_least_one=*/false), FromUri);
}

}  // namespace
}  // namespace evfs::adapters

rocksdb::Status evfs::NewRocksDbFileSystem(const std::string& device,
                                           std::shared_ptr<rocksdb::FileSystem>* result) {
  auto volume = adapters::DatabaseVolume::Attach(device);
  if (!volume.ok()) return rocksdb::Status::IOError(volume.status().message());
  *result = std::make_shared<adapters::FileSystem>(std::move(*volume));
  return rocksdb::Status::OK();
}
