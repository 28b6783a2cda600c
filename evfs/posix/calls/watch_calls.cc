// inotify. An instance stays the kernel's, and has the events of the mounts mixed in as it is read.

#include <sys/ioctl.h>

#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/watcher.h"

namespace evfs::posix {
namespace {

using client::Exclusive;

struct Instance : Sidecar {
  static const Kind kKind;

  Instance() {
    for (size_t index = 0; index < mounts.size(); ++index) mounts[index] = MountWatcher(index);
  }

  std::array<MountWatcher, kMaxMounts> mounts;
};

// Puts the mounts' events in place of their bells, among the kernel's `bytes`.
Outcome MixIn(int fd, std::span<std::byte> buffer, size_t bytes) {
  const auto instance = Sidecars::Find<Instance>(fd);
  if (!instance || std::ranges::none_of(instance->mounts, &MountWatcher::started)) return bytes;
  const Exclusive exclusive;
  std::array<bool, kMaxMounts> rung = {};
  size_t kept = 0;
  for (size_t at = 0; at < bytes;) {
    inotify_event event;
    std::memcpy(&event, &buffer[at], sizeof(event));
    bool bell = false;
    for (size_t index = 0; index < rung.size(); ++index) {
      const MountWatcher& mount = instance->mounts[index];
      bell |= mount.IsBell(event.wd);
      // A full queue may have lost the bell.
      rung[index] |= mount.IsBell(event.wd) || (mount.started() && event.mask == IN_Q_OVERFLOW);
    }
    const size_t event_bytes = sizeof(event) + event.len;
    if (!bell)
      std::memmove(&buffer[std::exchange(kept, kept + event_bytes)], &buffer[at], event_bytes);
    at += event_bytes;
  }
  Status failure;
  for (size_t index = 0; index < rung.size(); ++index) {
    if (!rung[index]) continue;
    const Result<size_t> taken = instance->mounts[index].Take(fd, buffer.subspan(kept));
    if (taken.ok())
      kept += *taken;
    else
      failure = taken.status();
  }
  return kept != 0 ? Outcome(kept) : Done(failure);
}

// The first watch on a mount may come while this waits.
Outcome ReadEvents(int fd, iovec buffer) {
  while (true) {
    TRY_ASSIGN(const long bytes, RoutedSyscall::WaitInKernel(SYS_read, {fd, AsWord(buffer.iov_base),
                                                                        AsWord(buffer.iov_len)}));
    Outcome mixed = MixIn(fd, {static_cast<std::byte*>(buffer.iov_base), buffer.iov_len}, bytes);
    if (!mixed.ok() || *mixed != 0) return mixed;
  }
}

Outcome CountBytes(RoutedSyscall& routed, int* count) {
  const auto instance = Sidecars::Find<Instance>(routed[0]);
  if (!instance) return Outside();
  const Exclusive exclusive;
  size_t added = 0;
  for (MountWatcher& mount : instance->mounts) {
    TRY_ASSIGN(const size_t bytes, mount.started() ? mount.PendingBytes(routed[0]) : 0);
    // The kernel counts the bell.
    added += bytes - std::min(bytes, sizeof(inotify_event));
  }
  TRY(routed.RunInKernel());
  *count += static_cast<int>(added);
  return 0;
}

Outcome ServeInstance(RoutedSyscall& routed) {
  const long number = routed.call.number;
  if (number == SYS_read) return ReadEvents(routed[0], {routed[1], routed[2]});
  if (number == SYS_ioctl && static_cast<uint32_t>(routed[1]) == FIONREAD)
    return CountBytes(routed, routed[2]);
  const iovec* const pieces = routed[1];
  const bool vector = number == SYS_readv || (number == SYS_preadv2 && routed[3].value == -1);
  if (vector && routed[2].value > 0 && Readable(pieces, sizeof(iovec)))
    return ReadEvents(routed[0], pieces[0]);
  return Outside();
}

constexpr Sidecar::Kind Instance::kKind = {
    ServeInstance, [](Sidecar& sidecar) {
      const Exclusive exclusive;
      for (MountWatcher& mount : static_cast<Instance&>(sidecar).mounts) {
        mount.Close();
        mount = MountWatcher();
      }
    }};

Status Adopt(int fd) {
  if (Sidecars::Peek<Instance>(fd) != nullptr) return {};
  TRY_ASSIGN(const auto instance, Sidecars::Make<Instance>());
  return Sidecars::Install(fd, *instance);
}

Outcome MakeInstance(RoutedSyscall& routed) {
  TRY_ASSIGN(const long number, routed.RunInKernel());
  KernelFd fd(number);
  Sidecars::Remove(fd.get());
  TRY(Adopt(fd.get()));
  return fd.Release();
}

Outcome AddWatch(int fd, Path& path, uint32_t mask) {
  // The kernel checks all else before it looks at the path.
  const Outcome tried = TryKernel(SYS_inotify_add_watch, fd, "", mask);
  if (tried.code() != ENOENT) return tried;
  PathEnd path_end;
  TRY(path.FindExisting((mask & IN_DONT_FOLLOW) != 0 ? AT_SYMLINK_NOFOLLOW : 0, path_end));
  if ((mask & IN_ONLYDIR) != 0 && !S_ISDIR(path_end.target.mode)) return Status(ENOTDIR);
  TRY(Caller::Current().Check(path_end.target, R_OK));
  const Exclusive exclusive;
  // It may have come across an exec.
  TRY(Adopt(fd));
  const auto instance = Sidecars::Find<Instance>(fd);
  if (!instance) return Status(EBADF);
  return instance->mounts[setup->IndexOf(*path_end.attachment)].Add(fd, path_end.target.node, mask);
}

Outcome RemoveWatch(int fd, int32_t number) {
  const auto instance = Sidecars::Find<Instance>(fd);
  if (!instance) return Outside();
  const Exclusive exclusive;
  for (size_t index = 0; index < kMaxMounts; ++index) {
    MountWatcher& mount = instance->mounts[index];
    if (mount.IsBell(number)) return Status(EINVAL);
    if (mount.started() && static_cast<size_t>(number / MountWatcher::kNumbersEach) == index + 1) {
      return Done(mount.Remove(fd, number));
    }
  }
  return Outside();
}

constexpr Route kRoutes[] = {
    {SYS_inotify_init, ScreenNothing, MakeInstance},
    {SYS_inotify_init1, ScreenNothing, MakeInstance},
    OnPath(SYS_inotify_add_watch, Plain(1),
           [](RoutedSyscall& r) { return AddWatch(r[0], r.path, r[2]); }),
    {SYS_inotify_rm_watch, ScreenNothing, [](RoutedSyscall& r) { return RemoveWatch(r[0], r[1]); }},
};

}  // namespace

Routes WatchRoutes() { return kRoutes; }

bool WatchesMount(int fd) {
  const Instance* const instance = Sidecars::Peek<Instance>(fd);
  return instance != nullptr && std::ranges::any_of(instance->mounts, &MountWatcher::started);
}

}  // namespace evfs::posix
