// Requests for locks, which the engine keeps so that they meet those of other processes.
//
// The kernel names each record lock's owner by a number: a process, or an open file. Here each
// owner gets an open of the file to itself, and the lock belongs to that.

#include "evfs/client/data/locks.h"

#include <sys/file.h>

#include <map>
#include <thread>

#include "evfs/adapters/fuse/mount.h"
#include "evfs/client/names/names.h"

namespace evfs::fuse {
namespace {

using client::LockKind;

class Owners {
 public:
  using Key = std::pair<fuse_ino_t, uint64_t>;

  Result<std::shared_ptr<File>> Get(fuse_ino_t number, const File& through, uint64_t owner) {
    if (!through.attachment().alive()) return Status(EIO);
    const std::lock_guard guard(mutex_);
    Entry& entry = entries_[{number, owner}];
    entry.through = &through;
    if (entry.file == nullptr) {
      TRY_ASSIGN(File * file, client::OpenUnchecked(through.attachment(), through.node(), O_RDWR));
      entry.file = FileUse(file);
    }
    return entry.file;
  }
  void Drop(fuse_ino_t number, uint64_t owner) {
    const std::lock_guard guard(mutex_);
    entries_.erase({number, owner});
  }
  // An open file is never named as an owner when it closes. A process that locked through it has
  // been dropped already.
  void DropAll(fuse_ino_t number, const File& through) {
    const std::lock_guard guard(mutex_);
    auto at = entries_.lower_bound({number, 0});
    while (at != entries_.end() && at->first.first == number) {
      at = at->second.through == &through ? entries_.erase(at) : std::next(at);
    }
  }

 private:
  struct Entry {
    std::shared_ptr<File> file;
    const File* through = nullptr;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

Owners owners;

// `attempt` takes a timeout. If it has to wait it gets a thread of its own, which looks up now and
// then to see whether the caller has had a signal.
template <typename Attempt>
void Acquire(fuse_req_t request, bool may_wait, Attempt attempt) {
  static constexpr int64_t kLookUpNs = 50 * kMillisecondNs;
  const int error = attempt(0).code();
  if (error != EAGAIN || !may_wait) return void(fuse_reply_err(request, error));
  try {
    std::thread([request, attempt] {
      int error = 0;
      do {
        error = attempt(kLookUpNs).code();
        if (error == ETIMEDOUT) error = EINTR;
      } while (error == EINTR && fuse_req_interrupted(request) == 0);
      fuse_reply_err(request, error);
    }).detach();
  } catch (const std::system_error&) {
    fuse_reply_err(request, ENOLCK);
  }
}

void SetLock(fuse_req_t request, fuse_ino_t number, fuse_file_info* info, struct flock* wanted,
             int waits) {
  const pid_t pid = std::exchange(wanted->l_pid, 0);
  if (File& through = FileOf(info); !through.attachment().alive()) {
    return Answer(request, [&] { return client::Lock(through, LockKind::kOpenFile, *wanted, 0); });
  }
  Acquire(request, waits != 0,
          [number, &through = FileOf(info), owner = info->lock_owner, pid,
           range = *wanted](int64_t timeout_ns) {
            while (true) {
              const auto file = owners.Get(number, through, owner);
              if (!file.ok()) return file.status();
              Status taken = client::Lock(**file, LockKind::kOpenFile, range, timeout_ns, pid);
              // Meanwhile the owner may have closed another descriptor of the file.
              const auto current = owners.Get(number, through, owner);
              if (!taken.ok() || !current.ok() || *current == *file) return taken;
            }
          });
}

void TestLock(fuse_req_t request, fuse_ino_t number, fuse_file_info* info, struct flock* range) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(const auto file, owners.Get(number, FileOf(info), info->lock_owner));
    range->l_pid = 0;
    TRY(client::TestLock(*file, LockKind::kOpenFile, *range));
    fuse_reply_lock(request, range);
    return {};
  });
}

void LockWhole(fuse_req_t request, fuse_ino_t, fuse_file_info* info, int operation) {
  struct flock range = {};
  range.l_type = (operation & LOCK_SH) != 0   ? F_RDLCK
                 : (operation & LOCK_EX) != 0 ? F_WRLCK
                                              : F_UNLCK;
  Acquire(request, (operation & LOCK_NB) == 0, [&file = FileOf(info), range](int64_t timeout_ns) {
    return client::Lock(file, LockKind::kFlock, range, timeout_ns);
  });
}

// Comes with each close().
void Flush(fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  owners.Drop(number, info->lock_owner);
  fuse_reply_err(request, 0);
}

}  // namespace

void ReleaseLocks(fuse_ino_t number, const File& file) { owners.DropAll(number, file); }

void AddLockHandlers(fuse_lowlevel_ops& handlers) {
  handlers.setlk = SetLock;
  handlers.getlk = TestLock;
  handlers.flock = LockWhole;
  handlers.flush = Flush;
}

}  // namespace evfs::fuse
