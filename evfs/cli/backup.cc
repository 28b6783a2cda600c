#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "evfs/base/sizes.h"
#include "evfs/bdev/device_file.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/progress_line.h"
#include "evfs/cli/served_volume.h"
#include "evfs/engine/offline.h"

namespace evfs::cli {
namespace {

Status Exists(const std::string& image) {
  return Fail(EEXIST, "{} exists; name a new file, or remove that one first", image);
}

Status CannotCreate(const std::string& image) {
  return Fail(errno, "cannot create {}: {}; choose a folder that exists and that you may write to",
              image, Status(errno).message());
}

// A file that gets its name only once it is whole. Until then it has none, or on a file system such
// as NFS one that says so.
class NewImage {
 public:
  explicit NewImage(std::string name) : name_(std::move(name)) {}
  NewImage(const NewImage&) = delete;
  ~NewImage() {
    if (!partial_.empty()) unlink(partial_.c_str());
  }

  int fd() const { return file_.get(); }

  Status Create() {
    struct stat about = {};
    if (lstat(name_.c_str(), &about) == 0) return Exists(name_);
    if (errno != ENOENT || name_.ends_with('/')) return CannotCreate(name_);
    const std::filesystem::path folder = std::filesystem::path(name_).remove_filename() / ".";
    file_ = UniqueFd(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (!file_.valid() && errno == EOPNOTSUPP) {
      std::string pattern = name_ + ".partial-XXXXXX";
      file_ = UniqueFd(mkostemp(pattern.data(), O_CLOEXEC));
      if (file_.valid()) partial_ = pattern;
    }
    if (!file_.valid()) return CannotCreate(name_);
    MarkNoCopyOnWrite(fd());
    return {};
  }

  Status Name() {
    const std::string from = partial_.empty() ? fmt::format("/proc/self/fd/{}", fd()) : partial_;
    if (linkat(AT_FDCWD, from.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) != 0 &&
        (errno != EPERM ||
         renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, name_.c_str(), RENAME_NOREPLACE) != 0)) {
      return errno == EEXIST ? Exists(name_) : CannotCreate(name_);
    }
    return fsync(fd()) == 0 ? SyncFolderOf(name_) : CannotCreate(name_);
  }

 private:
  const std::string name_;
  std::string partial_;
  UniqueFd file_;
};

Status Copy(const Settings& settings, int file) {
  constexpr std::string_view kStep = "copying";
  TRY_ASSIGN(const ServedVolume served, FindServedVolume(settings.device));
  ProgressLine line;
  if (served.lock) {
    return BackUpDevice(settings, UniqueFd(dup(file)), [&](const Backup& backup) {
      line.Show(kStep, backup.copied_bytes(), backup.total_bytes());
    });
  }
  const Status status = BackUpThroughEngine(settings.device, file, [&] {
    const Result<Json> about = QueryStatus(settings.device);
    if (!about.ok() || !about->contains("backup")) return line.Show("syncing", 0, 0);
    line.Show(kStep, (*about)["backup"]["copied_bytes"], (*about)["backup"]["total_bytes"]);
  });
  if (status.ok()) return status;
  return Fail(
      status.code(), "cannot back up {}: {}", settings.device,
      status.code() == ESRCH ? "its engine has ended meanwhile; try again" : status.message());
}

}  // namespace

Result<int> BackupCommand(const SettingFlags& flags, const std::string& image) {
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  FailPastFileSizeLimit();
  NewImage file(image);
  TRY(file.Create());
  TRY(Copy(settings, file.fd()));
  TRY(file.Name());
  struct stat about = {};
  fstat(file.fd(), &about);
  fmt::print("Backed up {} to {}, which takes {}\n", settings.device, image,
             FormatSize(about.st_blocks * S_BLKSIZE));
  return 0;
}

}  // namespace evfs::cli
