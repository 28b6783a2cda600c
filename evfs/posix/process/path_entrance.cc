// How a path that starts in the kernel's tree gets into a mount.

#include <charconv>

#include "evfs/posix/process/path.h"

namespace evfs::posix {
namespace {

using client::OnlySlashes;
using client::PathCursor;
using client::TakeComponent;

// The next component that is not a "." with more after it.
std::string_view TakeName(std::string_view& path) {
  std::string_view name = TakeComponent(path);
  while (name == "." && !OnlySlashes(path)) name = TakeComponent(path);
  return name;
}

// Removes the mount's path from the front of an absolute one, if it is there.
bool TakeMount(const Mount& mount, std::string_view& path) {
  std::string_view wanted = mount.path.view();
  std::string_view rest = path;
  if (rest.starts_with(wanted) && (rest.size() == wanted.size() || rest[wanted.size()] == '/')) {
    path.remove_prefix(wanted.size());
    return true;
  }
  while (!wanted.empty()) {
    if (TakeName(rest) != TakeComponent(wanted)) return false;
  }
  path = rest;
  return true;
}

std::string_view WithoutRoot(std::string_view path) {
  while (path.starts_with('/')) path.remove_prefix(1);
  return path;
}

int ParseNumber(std::string_view text) {
  int number = -1;
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? number : -1;
}

// Removes "/proc/self" or the like from the front of an absolute path, if it is there.
bool TakeOwnProcFolder(std::string_view& path) {
  if (TakeName(path) != "proc") return false;
  const std::string_view who = TakeName(path);
  return who == "self" || who == "thread-self" || ParseNumber(who) == Kernel(SYS_getpid);
}

// Removes a link to one of the process's files from the front of an absolute path.
Result<File*> TakeFileLink(std::string_view& path, int& fd) {
  const DescriptorTable& descriptors = Process::current()->descriptors;
  std::string_view rest = path;
  if (TakeName(rest) == "dev") {
    path = rest;
  } else if (!TakeOwnProcFolder(path)) {
    return nullptr;
  }
  const std::string_view name = TakeName(path);
  if (name == "fd") return descriptors.Find(fd = ParseNumber(TakeName(path)));
  return name == "cwd" ? WorkingDirectory() : nullptr;
}

bool HasMountName(std::string_view path) {
  while (!path.empty()) {
    const std::string_view name = TakeComponent(path);
    for (const Mount& mount : setup->mounts()) {
      if (name == mount.leaf()) return true;
    }
  }
  return false;
}

// False if the kernel is sure that following the path meets no symlink.
[[gnu::noinline]] bool MayCrossSymlink(int dirfd, const char* path, bool follow) {
  if (HasSyscallFilter()) return true;
  const open_how how = {
      .flags = static_cast<uint64_t>(O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW)),
      .mode = 0,
      .resolve = RESOLVE_NO_SYMLINKS};
  const Result<KernelFd> fd = OpenKernel(SYS_openat2, dirfd, path, &how, sizeof(how));
  return !fd.ok() && fd.code() != ENOENT && fd.code() != ENOTDIR && fd.code() != EACCES;
}

// Copies `text` to `room` with a terminator.
const char* Terminated(std::string_view text, char* room) {
  room[text.copy(room, PATH_MAX - 1)] = '\0';
  return room;
}

// `resolve` is as for openat2().
bool IsFolderOf(const Mount& mount, int dirfd, std::string_view folder, uint64_t resolve,
                char* room) {
  KernelFd found;
  if (resolve != 0 && !folder.empty()) {
    const open_how how = {.flags = O_PATH | O_CLOEXEC, .mode = 0, .resolve = resolve};
    found = KernelFd(Kernel(SYS_openat2, dirfd, Terminated(folder, room), &how, sizeof(how)));
    dirfd = found.get();
    folder = "";
  }
  struct stat here = {};
  struct stat there = {};
  return Kernel(SYS_newfstatat, dirfd, Terminated(folder, room), &here, AT_EMPTY_PATH) == 0 &&
         Kernel(SYS_stat, Terminated(mount.folder(), room), &there) == 0 &&
         here.st_dev == there.st_dev && here.st_ino == there.st_ino;
}

}  // namespace

// For the paths that can be told by their text alone.
Result<bool> Path::EnterByName(PathCursor& cursor, Ending ending, Start& start) {
  std::string_view rest = cursor.rest();
  if (!rest.starts_with('/')) return false;
  if (!setup->farm.empty() && rest.starts_with(setup->farm.view())) {
    rest.remove_prefix(setup->farm.size());
  }
  for (size_t index = 0; index < setup->mount_count; ++index) {
    if (!TakeMount(setup->mounts()[index], rest)) continue;
    entered_ = true;
    TRY_ASSIGN(start.attachment, Process::current()->volumes[index].Attach());
    start.node = shm::kRoot;
    cursor.set_rest(rest);
    return true;
  }
  return EnterByLink(cursor, rest, ending, start);
}

// Through the links that /proc and /dev have to the process's own files.
[[gnu::noinline]] Result<bool> Path::EnterByLink(PathCursor& cursor, std::string_view rest,
                                                 Ending ending, Start& start) {
  const bool follow = client::Follows(ending, /*slash=*/false);
  if (std::string_view own = rest;
      follow && !setup->executable.empty() && TakeOwnProcFolder(own) && own == "/exe") {
    TRY(cursor.CountLink());
    cursor.set_rest(setup->executable.view());
    replaced_ |= &cursor == &cursor_;
    return EnterByName(cursor, ending, start);
  }
  if (Has(RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS)) return false;
  int fd = -1;
  TRY_ASSIGN(File * file, TakeFileLink(rest, fd));
  if (rest.empty()) named_descriptor_ = fd;
  if (file == nullptr) return false;
  if (rest.empty()) named_file_ = file;
  if (rest.empty() && !follow) return false;
  entered_ = true;
  if (!file->attachment().alive()) return Status(EIO);
  TRY(cursor.CountLink());
  start = {&file->attachment(), file->node()};
  cursor.set_rest(rest);
  return true;
}

// Asks the kernel about each component, and puts the targets of its symlinks into `probe`.
[[gnu::noinline]] Result<bool> Path::EnterThroughKernel(PathCursor& probe, Ending ending,
                                                        Start& start) {
  client::PathBuffer buffer;
  TRY_ASSIGN(char* room, buffer.Get());
  char* target = room + PATH_MAX;
  std::string_view rest = probe.rest();
  for (std::string_view name; !(name = TakeComponent(rest)).empty();) {
    const std::string_view folder(probe.rest().begin(), name.begin());
    for (size_t index = 0; index < setup->mount_count; ++index) {
      const Mount& mount = setup->mounts()[index];
      if (name != mount.leaf() || !IsFolderOf(mount, dirfd_, folder, resolve_, room)) continue;
      probe.set_rest(rest);
      TRY(probe.Prepend(mount.path.view()));
      return EnterByName(probe, ending, start);
    }
    if (OnlySlashes(rest) && !client::Follows(ending, !rest.empty())) break;
    const long length = Kernel(SYS_readlinkat, dirfd_,
                               Terminated({folder.begin(), name.end()}, room), target, PATH_MAX);
    if (length == -EINVAL) continue;
    if (length <= 0 || !probe.CountLink().ok()) break;
    const std::string_view kept(room,
                                target[0] == '/' ? 0 : std::min<size_t>(folder.size(), PATH_MAX));
    probe.set_rest(rest);
    if (!probe.Prepend({target, static_cast<size_t>(length)}).ok() || !probe.Prepend(kept).ok())
      break;
    if (Has(RESOLVE_BENEATH) && target[0] == '/') break;
    if (scoped()) probe.set_rest(WithoutRoot(probe.rest()));
    TRY_ASSIGN(const bool entered, EnterByName(probe, ending, start));
    if (entered) return true;
    rest = probe.rest().substr(kept.size());
  }
  return false;
}

// On success the cursor holds the rest of the path from `start`. Outside() leaves it as it was,
// since only the kernel can follow some of the links in /proc.
Status Path::FindEntrance(Ending ending, Start& start) {
  TRY_ASSIGN(bool entered, scoped() ? false : EnterByName(cursor_, ending, start));
  if (entered) return {};
  const std::string_view path = scoped() ? WithoutRoot(cursor_.rest()) : cursor_.rest();
  if (!HasMountName(path) &&
      !MayCrossSymlink(dirfd_, path.data(), client::Follows(ending, path.ends_with('/')))) {
    return Outside();
  }
  PathCursor probe(path);
  if (Has(RESOLVE_NO_SYMLINKS)) probe.ForbidLinks();
  TRY_ASSIGN(entered, EnterThroughKernel(probe, ending, start));
  if (!entered) return Outside();
  cursor_.set_rest("");
  return cursor_.Prepend(probe.rest());
}

}  // namespace evfs::posix
