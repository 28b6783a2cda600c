// Record locks and flock() locks.
#pragma once

#include <fcntl.h>

#include "evfs/client/session/attachment.h"

namespace evfs::client {

enum class LockKind : uint32_t {
  kProcess = 0,
  kOpenFile = shm::kCallOfdLock,
  kFlock = shm::kCallFlock,
};

// With no `timeout_ns`, a conflict gives EAGAIN. Otherwise it waits, and gives ETIMEDOUT after
// that long, or EINTR for a signal. Once the engine has gone, only an unlock succeeds. A
// lock of an open file may be taken on behalf of a process, which TestLock() then names.
Status Lock(File& file, LockKind kind, const struct flock& range, int64_t timeout_ns,
            pid_t on_behalf_of = 0);
// As F_GETLK.
Status TestLock(File& file, LockKind kind, struct flock& range);
// What closing any descriptor of the file does to the process's locks on it.
void DropProcessLocks(File& file);

}  // namespace evfs::client
