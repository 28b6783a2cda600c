#include "evfs/cli/engine_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include <chrono>
#include <thread>

#include "evfs/base/log.h"
#include "evfs/bdev/device_file.h"
#include "evfs/cli/status_json.h"
#include "evfs/engine/control.h"
#include "evfs/engine/runtime_folder.h"

namespace evfs::cli {
namespace {

constexpr std::chrono::milliseconds kRetryInterval{5};
// Long enough to write back a large cache, or to recover a large volume.
constexpr std::chrono::minutes kTimeout{10};

UniqueFd OpenLock(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
}

}  // namespace

Result<std::optional<EngineLock>> EngineLock::AskOrTake(const std::string& device,
                                                        const std::function<Status()>& ask) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (true) {
    const Status answer = ask();
    if (answer.ok()) return std::optional<EngineLock>();
    if (answer.code() != ESRCH) return answer;

    TRY_ASSIGN(const std::string log_path, EngineLogPath(device));
    TRY_ASSIGN(const std::string path, engine::RuntimePath(device, ".lock"));
    UniqueFd file = OpenLock(path);
    if (file.valid() && flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      return std::optional<EngineLock>(std::move(file));
    }
    if (errno != EWOULDBLOCK) {
      return Fail(errno, "cannot lock {}: {}; set EVFS_RUNTIME_DIR to another folder", path,
                  strerror(errno));
    }
    if (std::chrono::steady_clock::now() > deadline) {
      return Fail(ETIMEDOUT, "the engine for {} does not answer; see {}", device, log_path);
    }
    std::this_thread::sleep_for(kRetryInterval);
  }
}

Result<EngineLock> EngineLock::TakeUnlessServed(const std::string& device) {
  TRY_ASSIGN(auto lock,
             AskOrTake(device, [&device] { return Status(QueryEngine(device).status()); }));
  if (lock) return std::move(*lock);
  return Fail(EBUSY, "{0} is in use by an engine; stop it with 'evfs stop {0}'", device);
}

Result<EngineLock> EngineLock::TakeOver(const std::string& device) {
  const auto ask = [&device] {
    const Status stopped = StopIdleEngine(device, /*only_on_demand=*/true);
    return stopped.ok() ? Status(ESRCH) : stopped;
  };
  Result<std::optional<EngineLock>> lock = AskOrTake(device, ask);
  if (lock.ok() && *lock) return std::move(**lock);
  if (lock.code() != EBUSY) return lock.status();
  const std::string programs = NamePrograms(device);
  return Fail(EBUSY, "{0} is in use by an engine{1}{2}; stop it with 'evfs stop {0}'", device,
              programs.empty() ? "" : " that serves ", programs);
}

Status EngineLock::CheckNoOtherHolder(const std::string& device) {
  TRY_ASSIGN(const std::string path, engine::RuntimePath(device, ".lock"));
  const UniqueFd file = OpenLock(path);
  if (flock(file.get(), LOCK_SH | LOCK_NB) != 0) return {};
  const std::optional<std::string> holder = FindLockHolder(device);
  if (!holder) return {};
  return Fail(EBUSY,
              "{} is in use by {}, which does not answer here; if that is an engine in a "
              "container, run this there, "
              "or set EVFS_RUNTIME_DIR to its folder",
              device, *holder);
}

void EngineLock::Restore(const std::string& device) {
  const Result<std::string> path = engine::RuntimePath(device, ".lock");
  UniqueFd file = path.ok() ? OpenLock(*path) : UniqueFd();
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
  file_ = std::move(file);
  SetUnsynced(true);
}

// The mark is the file's size, which takes no space and so cannot fail on a full disk.
void EngineLock::SetUnsynced(bool unsynced) const {
  if (ftruncate(fd(), unsynced ? 1 : 0) != 0) Log("cannot mark the lock file: {}", strerror(errno));
}

bool EngineLock::unsynced() const { return lseek(fd(), 0, SEEK_END) != 0; }

}  // namespace evfs::cli
