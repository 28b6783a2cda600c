#include "evfs/cli/engine_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include <chrono>
#include <thread>

#include "evfs/base/log.h"
#include "evfs/engine/control.h"

namespace evfs::cli {
namespace {

constexpr std::chrono::milliseconds kRetryInterval{5};
// Long enough to write back a large cache, or to recover a large volume.
constexpr std::chrono::minutes kTimeout{10};

}  // namespace

Result<std::optional<EngineLock>> EngineLock::AskOrTake(const std::string& device,
                                                        const std::function<Status()>& ask) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (true) {
    const Status answer = ask();
    if (answer.ok()) return std::optional<EngineLock>();
    if (answer.code() != ESRCH) return answer;

    TRY_ASSIGN(const std::string log_path, EngineLogPath(device));
    const std::string path = log_path.substr(0, log_path.rfind('.')) + ".lock";
    UniqueFd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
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

// The mark is the file's size, which takes no space and so cannot fail on a full disk.
void EngineLock::SetUnsynced(bool unsynced) const {
  if (ftruncate(fd(), unsynced ? 1 : 0) != 0) Log("cannot mark the lock file: {}", strerror(errno));
}

bool EngineLock::unsynced() const { return lseek(fd(), 0, SEEK_END) != 0; }

}  // namespace evfs::cli
