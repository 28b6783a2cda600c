#include "evfs/adapters/database_volume.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace evfs::adapters {
namespace {

constexpr unsigned kFileMode = 0644;
constexpr const char* kEngineLost =
    "the volume's engine has stopped; close the database and open it again";

int OpenOn(evfs_volume* volume, const char* path, int flags, FileHandle* file) {
  evfs_file* opened = nullptr;
  const int result = evfs_open(volume, path, flags, kFileMode, &opened);
  file->reset(opened);
  return result;
}

}  // namespace

Result<DatabaseVolume::Handle> DatabaseVolume::NewHandle(const char* device) {
  evfs_volume* volume = nullptr;
  char message[1024];
  const int result = evfs_attach(device, nullptr, &volume, message, sizeof(message));
  if (result != 0) return Status(-result, message);
  return Handle(volume, evfs_detach);
}

Result<std::shared_ptr<DatabaseVolume>> DatabaseVolume::Attach(const std::string& device) {
  auto volume = std::make_shared<DatabaseVolume>();
  TRY_ASSIGN(volume->handle_, NewHandle(device.c_str()));
  return volume;
}

DatabaseVolume::Handle DatabaseVolume::Current(bool locking) {
  const std::lock_guard guard(mutex_);
  if (locks_ == 0 && evfs_check(handle_.get()) != 0) {
    Result<Handle> fresh = NewHandle(evfs_device(handle_.get()));
    trouble_ = fresh.status();
    if (fresh.ok()) handle_ = std::move(*fresh);
  }
  if (locking) ++locks_;
  return handle_;
}

int DatabaseVolume::Open(const std::string& path, int flags, FileHandle& file) {
  return Call(OpenOn, path.c_str(), flags, &file);
}

int DatabaseVolume::List(const std::string& path, std::vector<std::string>& names) {
  names.clear();
  evfs_dir* opened = nullptr;
  int result = Call(evfs_opendir, path.c_str(), &opened);
  if (result != 0) return result;
  const std::unique_ptr<evfs_dir, void (*)(evfs_dir*)> dir(opened, evfs_closedir);
  const evfs_dirent* entry = nullptr;
  while ((result = evfs_readdir(opened, &entry)) == 1) names.emplace_back(entry->name);
  return result;
}

int DatabaseVolume::TakeLock(const std::string& path, Lock& lock) {
  FileHandle file;
  int result = OpenOn(Current(/*locking=*/true).get(), path.c_str(), O_RDWR | O_CREAT, &file);
  if (result == 0) result = evfs_lock(file.get(), F_WRLCK, 0, 0, 0);
  Lock counted(file.release(), [self = shared_from_this()](evfs_file* held) {
    evfs_close(held);
    const std::lock_guard guard(self->mutex_);
    --self->locks_;
  });
  if (result == 0) lock = std::move(counted);
  return result;
}

std::string DatabaseVolume::Explain(int result) {
  if (result == -EAGAIN) return "the database is open elsewhere, which holds its lock";
  if (result == -EXDEV) return "the path leads out of the volume";
  const std::lock_guard guard(mutex_);
  if (result != -EIO || evfs_check(handle_.get()) == 0) return Status(-result).message();
  return trouble_.ok() ? kEngineLost : trouble_.message();
}

std::string Explain(evfs_file* file, int result) {
  struct stat about = {};
  const bool lost = result == -EIO && file != nullptr && evfs_fstat(file, &about) == -EIO;
  return lost ? kEngineLost : Status(-result).message();
}

}  // namespace evfs::adapters
